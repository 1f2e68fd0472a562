from pathlib import Path

from zoo import Model, Paper
from zoo.models.ocd import foraging, foraging_claims, foraging_tasks, washing, washing_claims, washing_task

CITATION = "Fradkin, Adams, Parr, Roiser and Huppert (2020). Psychological Review. doi:10.1037/rev0000188"
HERE = Path(__file__).parent
NO_LAPSE = {"lapse": 0}

reversal = Model(
    "reversal",
    {"reversal": foraging_tasks.reversal},
    paper=Paper(
        CITATION,
        HERE / "reversal.md",
        foraging_claims.reversal_claims,
        foraging_claims.reversal_figures,
        "marginal",
        values=NO_LAPSE,
    ),
    source=Path(foraging.__file__),
    showcase={"b": 0.7},
    sliders={"b": [0.5, 0.6, 0.7, 0.8, 0.9, 0.99], "habit_counts": [4, 16, 64, 1000], "a": [0.8, 0.9, 1.0]},
)
checking = Model(
    "checking",
    {"checking": foraging_tasks.checking},
    paper=Paper(
        CITATION,
        HERE / "checking.md",
        foraging_claims.checking_claims,
        foraging_claims.checking_figures,
        "marginal",
        values=NO_LAPSE,
    ),
    source=Path(foraging.__file__),
    showcase={"b": 0.7},
    sliders={"b": [0.6, 0.7, 0.8, 0.85, 0.9, 0.99], "preference": [2, 4, 6, 8]},
)
handwashing = Model(
    "handwashing",
    {"washing": washing_task.washing},
    paper=Paper(
        CITATION,
        HERE / "handwashing.md",
        washing_claims.claims,
        washing_claims.figures,
        "particles",
        washing_claims.findings,
        values=NO_LAPSE,
    ),
    source=Path(washing.__file__),
    showcase={"b": 100},
    sliders={"b": [1, 3, 10, 30, 100], "criterion": [1, 3, 5], "skew": [-4, -2, 0]},
)
