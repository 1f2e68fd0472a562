from pathlib import Path

from zoo import Model, Paper
from zoo.models.motivated import claims, graph, tasks

model = Model(
    "motivated",
    {"doorbell": tasks.doorbell, "general": tasks.general},
    paper=Paper(
        "Rigoli, Martinelli and Pezzulo (2021). I want to believe: delusion, motivated reasoning, and Bayesian "
        "decision theory. Cognitive Neuropsychiatry. doi:10.1080/13546805.2021.1982686",
        Path(__file__).with_name("motivated.md"),
        claims.claims,
        claims.figures,
    ),
    source=Path(graph.__file__),
    showcase={"miss_cost": 100},
    sliders={
        "miss_cost": [1, 3, 10, 30, 100],
        "hostile": [0.0, 0.25, 0.5, 0.75, 1.0],
        "evidence_precision": [0.0012, 0.005, 0.02],
    },
)
