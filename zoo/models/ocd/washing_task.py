"""Fifty chances to wash."""

import numpy as np

from graphs import Array, ClosedLoop, Grid, Particles
from zoo import Choice, Recorded, Task
from zoo.models.ocd import washing as graph

PAPER_FILTER = Particles(1000, "multinomial", threshold=1.0)


def example(agent: ClosedLoop) -> dict[str, Array]:
    """Eight washes and then a rest, with the readings that hands so washed might give."""
    p, washes = agent.parameters.values, (np.arange(50) < 8) * 1.0
    dirt = p["initial_dirt"] * p["wash_factor"] ** washes.cumsum()
    return {"wash": washes, "look": abs(np.random.default_rng(0).normal(dirt, p["sensory_variance"] ** 0.5))}


def washing() -> Task:
    return Task(
        graph.agent(),
        [Choice("wash"), Recorded("outcome", "look")],
        trials=50,
        settings={"particles": PAPER_FILTER, "exact": Grid(384)},
        example=example,
        traces=["mean_dirt", "true_dirt", "choice"],
        summarise=lambda run: {"washes": run["choice"].sum(0), "doubt": run["sd_dirt"].mean(0)},
    )
