from pathlib import Path

from zoo import Model, Paper
from zoo.models.delusion import claims, figures, graph, tasks

model = Model(
    "delusion",
    {"advisor": tasks.advisor, "no_affect": tasks.no_affect},
    paper=Paper(
        "Adams, Vincent, Benrimoh, Friston and Parr (2022). Everything is connected: inference and attractors in "
        "delusions. Schizophrenia Research. doi:10.1016/j.schres.2021.07.032",
        Path(__file__).with_name("delusion.md"),
        claims.claims,
        figures.figures,
        method="marginal",
        values={"lapse": 0},
    ),
    source=Path(graph.__file__),
    showcase={"likelihood_precision": 0.75, "mood": -1},
    sliders={
        "likelihood_precision": [0.6, 0.7, 0.75, 0.8, 0.9],
        "habit_resistance": [2, 20, 600],
        "mood": [-3, -1, 0, 3],
    },
)
