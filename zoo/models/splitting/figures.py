"""Figures 4 to 9 of Story et al. (2023). Like the paper's, 4 to 8 each show one sampled run: the first."""

from collections.abc import Iterator, Mapping

import numpy as np

from zoo import Figure, Panel, Reproduction, heat, line, points
from zoo.models.splitting import study
from zoo.models.splitting.graph import CIRCUMSTANCES, INTENTIONS, PERSONS
from zoo.models.splitting.measures import condition, walk

OBSERVATIONS, TRIALS = np.arange(1, 97), np.arange(1, 49)


def column(attempt: Reproduction, panel: str, title: str) -> list[Panel]:
    runs = condition(attempt, panel)
    own = {name: values[..., 0] for name, values in runs.columns.items()}
    behaviour = [
        line(OBSERVATIONS, runs.predicted_behaviour[:, 0], "predicted"),
        line(OBSERVATIONS, runs.dispositional_prediction[:, 0], "from disposition"),
        points(OBSERVATIONS, own["behaviour"] / 10, "seen"),
    ]

    def states(node: str, names: tuple[str, ...]) -> Panel:
        layers = [heat(OBSERVATIONS, own[f"p_{node}"], "belief"), line(OBSERVATIONS, own[f"true_{node}"], "true")]
        return Panel("", "observation", f"{node} state", layers, levels=[name.replace("_", " ") for name in names])

    persons = [line(TRIALS, runs.person(kind)[:, 0], name) for kind, name in enumerate(PERSONS)]
    return [
        Panel(title, "observation", "behaviour", behaviour, (-0.05, 1.05)),
        states("internal", INTENTIONS),
        states("external", CIRCUMSTANCES),
        Panel("", "trial", "P(person)", persons, (-0.05, 1.05)),
    ]


def grid(attempt: Reproduction, name: str, caption: str, titles: Mapping[str, str], rows: int = 4) -> Figure:
    columns = [column(attempt, panel, title) for panel, title in titles.items()]
    caption += " One sampled run; darker cells are more strongly believed."
    return Figure(name, caption, [own[row] for row in range(rows) for own in columns])


def figures(attempt: Reproduction) -> Iterator[Figure]:
    yield grid(
        attempt,
        "Figure 4",
        "With an integrated prior, a reliable cue tells circumstances from intentions; without one they are confused.",
        {"4a": "a. Circumstances change, with a cue", "4b": "b. Intentions change, with a cue", "4c": "c. No cue"},
        rows=3,
    )
    yield grid(
        attempt,
        "Figure 5",
        "A latent Bad prior turns poor behaviour into lasting devaluation; improvement is put down to circumstances.",
        {"4c": "a. ψ_Split = 0", "5b": "b. ψ_Split = 0.075", "5c": "c. ψ_Split = 0.25"},
    )
    yield grid(
        attempt,
        "Figure 6",
        "With latent Bad and Good priors, a good phase brings idealisation and a bad one, later, devaluation.",
        {"6a": "a. ψ_Split = 0", "6b": "b. ψ_Split = 0.1", "6c": "c. ψ_Split = 0.25"},
    )
    yield grid(
        attempt,
        "Figure 7",
        "With split priors only, impressions lag behind behaviour, and the available excuses decide which lasts.",
        {"7a": "a. Excuses and ulterior motives", "7b": "b. Ulterior motives only", "7c": "c. Excuses only"},
    )
    yield grid(
        attempt,
        "Figure 8",
        "The more reliable the cue to circumstances, the less a devaluation takes hold.",
        {"5b": "a. π_o2 = 0.001", "8b": "b. π_o2 = 0.5", "8c": "c. π_o2 = 2"},
    )
    priors = np.linspace(0, 1, 11)
    runs = {agent: [walk(attempt, agent, float(prior)) for prior in priors] for agent in ("bad", "good")}
    rates = [
        line(priors, np.array([r.learning_rate.mean() for r in own]), f"{agent} agent") for agent, own in runs.items()
    ]
    doubts = [
        line(priors, np.array([r.uncertainty.mean() for r in own]), f"{agent} agent") for agent, own in runs.items()
    ]
    yield Figure(
        "Figure 9",
        "As the Bad prior grows, beliefs about a bad agent grow more rigid and more certain, and those about a good "
        "agent less so. Means of 240 runs.",
        [
            Panel("a. Learning rate", "ψ_Bad", "learning rate", rates),
            Panel("b. Uncertainty", "ψ_Bad", "entropy (nats)", doubts),
        ],
    )
    yield from study.figures(attempt)
