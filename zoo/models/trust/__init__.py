from pathlib import Path

from zoo import Model, Paper
from zoo.models.trust import claims, graph, tasks

model = Model(
    "trust",
    {"iterated": tasks.iterated, "single": tasks.single, "sharp": tasks.sharp},
    paper=Paper(
        "Moutoussis, Trujillo-Barreto, El-Deredy, Dolan and Friston (2014). A formal model of interpersonal inference.",
        Path(__file__).with_name("trust.md"),
        claims.claims,
        claims.figures,
        method="optimistic",
        values={"lapse": 0},
    ),
    source=Path(graph.__file__),
    sliders={
        "prior_antisocial": [0.1, 0.3, 0.5, 0.7, 0.9],
        "beta": [0.02, 0.05, 0.1],
        "esteem_prosocial": [0.1, 0.31, 0.6, 1.0],
    },
)
