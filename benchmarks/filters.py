"""Bootstrap filters of 1,000 particles over 100 steps of stochastic volatility, beside the `particles` library."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import graphs
from benchmarks.timing import Result, peak_memory, seconds

MU, RHO, SIGMA = -1.0, 0.9, 0.3


def step(p: Any, previous: Any) -> None:
    x = numpyro.sample("x", dist.Normal(MU + RHO * (previous.x - MU), SIGMA))
    numpyro.sample("y", dist.Normal(0, jnp.exp(x / 2)))


def volatility() -> Iterator[Result]:
    model = graphs.StateSpace(lambda p: numpyro.sample("x", dist.Normal(MU, SIGMA / (1 - RHO**2) ** 0.5)), step, ["y"])
    readings = np.random.default_rng(0).normal(0, 0.6, (200, 100))
    ours = {}
    for count in (1, 200):

        def run(own: np.ndarray = readings[:count]) -> object:
            return graphs.infer(model, {"y": own}, "particles")["x"].mean

        ours[count] = seconds(run), seconds(run, 5), peak_memory()

    import particles
    from particles import collectors, state_space_models

    def theirs(series: np.ndarray) -> None:
        peer = state_space_models.Bootstrap(ssm=state_space_models.StochVol(mu=MU, rho=RHO, sigma=SIGMA), data=series)
        particles.SMC(fk=peer, N=1000, collect=[collectors.Moments()]).run()

    for count, (first, warm, memory) in ours.items():
        taken = seconds(lambda own=readings[:count]: list(map(theirs, own)), 5 if count == 1 else 2)
        yield Result(f"{count} particle filter{'s' * (count > 1)}", "particles", first, warm, taken, memory)
