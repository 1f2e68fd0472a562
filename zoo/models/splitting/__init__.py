from pathlib import Path

from zoo import Model, Paper
from zoo.models.splitting import claims, figures, graph, tasks

model = Model(
    "splitting",
    {"moral": tasks.moral, "impressions": tasks.impressions, "rating": tasks.rating},
    paper=Paper(
        "Story et al. (2023). A social inference model of idealization and devaluation. Psychological Review. "
        "doi:10.1037/rev0000430",
        Path(__file__).with_name("splitting.md"),
        claims.claims,
        figures.figures,
        method="marginal",
        calibrations={
            "marginal": {"count_scale": 100, "situation_weight": 0.001, "retention": 0.97, "person_floor": 0.3}
        },
    ),
    source=Path(graph.__file__),
    showcase={"task": "impressions", "psi_split": 0.075},
    sliders={"psi_split": [0, 0.025, 0.075, 0.25, 0.5], "psi_bad": [0, 0.5, 1], "pi_o2": [0.001, 0.5, 2]},
)
integrated_only = model.fix(psi_split=0.0, psi_bad=0.5)
split_only = model.fix(psi_split=1.0, pi_s1=0.5)
