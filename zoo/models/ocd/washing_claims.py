"""Claims and figures for hand washing, from the abstract and supplement of Fradkin et al. (2020)."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import graphs
from zoo import Claim, Columns, Figure, Panel, Reproduction, above, below, line, near, points
from zoo.models.ocd.foraging_claims import contrast

CONDITIONS: dict[str, dict[str, Any]] = {
    "control": {},
    "OCD": {"b": 100.0},
    "perfectionism": {"criterion": 1.0},
    "bias alone": {"skew": -4.0},
    "OCD with bias": {"b": 100.0, "skew": -4.0},
}
COLUMNS = ("choice", "outcome", "true_dirt", "mean_dirt", "sd_dirt", "predicted_dirt")


def agents(attempt: Reproduction, **values: Any) -> Columns:
    return attempt.model.run(200, seed=attempt.seed, method=attempt.method, columns=COLUMNS, **values)


def condition(attempt: Reproduction, name: str, method: str | None = None, **more: Any) -> Columns:
    return attempt.by(method or attempt.method).once(agents, **CONDITIONS[name], **more)


def washes(run: Columns) -> np.ndarray:
    return run["choice"].sum(0)


def update(run: Columns) -> np.ndarray:
    return abs(run["mean_dirt"] - run["predicted_dirt"]).mean(0)


def claims(attempt: Reproduction) -> Iterator[Claim]:
    control, ocd, perfectionist, biased, both = (condition(attempt, name) for name in CONDITIONS)
    pair, predicted = (control, ocd), {"calibrated": False}
    yield contrast(
        "Repetition",
        "Actions are repeated.",
        "washes in 50 steps",
        [washes(run) for run in pair],
        above(5),
        **predicted,
    )
    needless = [(run["choice"][1:] * (run["true_dirt"][:-1] < 5)).sum(0) for run in pair]
    late = " and ".join(f"{run['choice'][25:].mean():.2f}" for run in pair)
    yield contrast(
        "Incompleteness",
        "The action never feels complete.",
        "washes of hands that were clean already",
        needless,
        above(5),
        note=f"Wash rate in steps 26 to 50: {late}.",
        **predicted,
    )
    yield contrast(
        "Doubt",
        "Transition uncertainty brings doubt.",
        "mean posterior SD",
        [run["sd_dirt"].mean(0) for run in pair],
        above(1),
        **predicted,
    )
    yield contrast(
        "Over-response",
        "The senses are over-weighted.",
        "mean change of belief at a reading",
        [update(run) for run in pair],
        above(0.3),
        **predicted,
    )
    unverified = "The condition is in the supplement; the result is recalled from the main text, unverified."
    yield Claim(
        "Perfectionism, washing",
        "Perfectionism prolongs washing.",
        "washes at c = 1",
        washes(perfectionist),
        above(15),
        note=unverified,
    )
    yield Claim(
        "Perfectionism, response",
        "It does so with no over-response.",
        "mean change of belief at a reading",
        update(perfectionist),
        below(0.1),
        note=unverified,
    )
    grid = washes(condition(attempt, "bias alone", "exact")).mean()
    yield Claim(
        "Affective bias",
        "An affective bias adds washing, most of all with high transition uncertainty.",
        "washes at κ = −4 and b = 100",
        washes(both),
        above(round(washes(ocd).mean() + 5)),
        calibrated=True,
        caveat="The size of the skew is assumed, and at b = 1 the result depends on the number of particles.",
        note=f"At b = 1: {washes(biased).mean():.1f}, and {grid:.1f} on the grid.",
    )

    def gap(**values: Any) -> float:
        return float(
            np.diff([washes(condition(attempt, name, "exact", **values)).mean() for name in ("control", "OCD")])[0]
        )

    others = [gap(initial_dirt=start, prior_mean=start) for start in (10.0, 40.0)] + [gap(prior_variance=50.0)]
    yield Claim(
        "Peripheral assumptions",
        "Peripheral assumptions barely matter.",
        "share of the gap in washes between OCD and control that remains if the agent allows for truncation",
        gap(truncation_aware=True) / gap(),
        near(1, 0.25),
        partly=above(0.15),
        run_under="exact",
        note=f"The gap is {gap():.1f}; from other starts and with a vague prior it is "
        f"{', '.join(f'{own:.1f}' for own in others)}.",
    )


def figures(attempt: Reproduction) -> Iterator[Figure]:
    def trajectory(name: str) -> Panel:
        run = {column: values[:, 0] for column, values in condition(attempt, name).items()}
        steps = np.arange(1, len(run["choice"]) + 1)
        layers = [
            line(steps, run["mean_dirt"], "belief", run["sd_dirt"]),
            line(steps, run["true_dirt"], "truth"),
            points(steps, run["outcome"], "reading"),
            points(steps[run["choice"] == 1], np.full(run["choice"].sum(), -4.0), "wash"),
        ]
        return Panel(f"{name[0].upper()}{name[1:]}: {run['choice'].sum()} washes", "step", "dirt", layers, (-6, 32))

    doubts = [1.0, 3.0, 10.0, 30.0, 100.0]
    counts = [washes(attempt.once(agents, b=b)) for b in doubts]
    rising = line(doubts, np.mean(counts, 1), spread=np.std(counts, 1))
    yield Figure(
        "Washing",
        "One agent in each condition, with one standard deviation of its belief. The control stops once it has "
        "washed enough; the OCD agent follows its noisy senses and goes on. Last, the mean of 200 agents by b.",
        [
            *map(trajectory, CONDITIONS),
            Panel("Washes rise with doubt", "believed noise factor, b", "washes", [rising], log="x"),
        ],
    )


def particle_error(attempt: Reproduction, name: str) -> Any:
    """On the actions and readings of the first agent, as run on the grid."""
    run, model = condition(attempt, name, "exact"), attempt.model.with_values(**CONDITIONS[name])
    evidence = {"wash": run["choice"][:, 0], "look": run["outcome"][:, 0]}
    return graphs.convergence(model, evidence, (100, 1000, 10_000), attempt.size(40, 15), seed=attempt.seed)


def findings(attempt: Reproduction) -> tuple[Figure, list[str]]:
    errors = {name: attempt.once(particle_error, name) for name in ("control", "OCD", "OCD with bias", "bias alone")}
    slopes = {name: np.polyfit(np.log(own.index), np.log(own), 1)[0] for name, own in errors.items()}
    sampled, exact = (washes(condition(attempt, "bias alone", method)).mean() for method in ("particles", "exact"))
    lines = [
        line(own.index.to_numpy(), own.to_numpy(), f"{name}: slope {slopes[name]:.2f}") for name, own in errors.items()
    ]
    figure = Figure(
        "Particles against the grid",
        "The error of the posterior mean against the number of particles. A well-behaved filter has a slope of −0.5.",
        [Panel("", "particles", "root mean square error", lines, log="xy")],
        columns=1,
    )
    return figure, [
        "Slope of the error in the number of particles, on logarithmic axes: "
        + ", ".join(f"{name} {slope:.2f}" for name, slope in slopes.items())
        + ".",
        f"With bias alone, 1,000 particles give {sampled:.1f} washes and the grid {exact:.1f}. "
        "The exact belief drifts into "
        "a tail that holds no particles, and idle steps add no noise to refill it.",
    ]
