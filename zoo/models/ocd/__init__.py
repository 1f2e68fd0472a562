from pathlib import Path

from zoo.catalogue import MODELS
from zoo.model import Model, Paper
from zoo.models.ocd import foraging, foraging_claims, foraging_tasks, washing, washing_claims, washing_task

CITATION = "Fradkin, Adams, Parr, Roiser and Huppert (2020). Psychological Review. doi:10.1037/rev0000188"
HERE = Path(__file__).parent

reversal = Model(
    "reversal",
    {"reversal": foraging_tasks.reversal},
    MODELS["reversal"][1],
    Paper(
        CITATION, HERE / "reversal.md", foraging_claims.reversal_claims, foraging_claims.reversal_figures, "marginal"
    ),
    Path(foraging.__file__),
    showcase={"b": 0.7},
    sliders={"b": [0.5, 0.6, 0.7, 0.8, 0.9, 0.99], "habit_counts": [4, 16, 64, 1000], "a": [0.8, 0.9, 1.0]},
)
checking = Model(
    "checking",
    {"checking": foraging_tasks.checking},
    MODELS["checking"][1],
    Paper(
        CITATION, HERE / "checking.md", foraging_claims.checking_claims, foraging_claims.checking_figures, "marginal"
    ),
    Path(foraging.__file__),
    showcase={"b": 0.7},
    sliders={"b": [0.6, 0.7, 0.8, 0.85, 0.9, 0.99], "preference": [2, 4, 6, 8]},
)
handwashing = Model(
    "handwashing",
    {"washing": washing_task.washing},
    MODELS["handwashing"][1],
    Paper(
        CITATION,
        HERE / "handwashing.md",
        washing_claims.claims,
        washing_claims.figures,
        "particles",
        washing_claims.findings,
    ),
    Path(washing.__file__),
    showcase={"b": 100},
    sliders={"b": [1, 3, 10, 30, 100], "criterion": [1, 3, 5], "skew": [-4, -2, 0]},
)
