"""Batches of Kalman filters over 200 steps, beside dynamax's under `jit` and `vmap`, both in double precision."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import graphs
from benchmarks.timing import Result, peak_memory, seconds

SERIES, STEPS = 2000, 200


def beside_dynamax(size: int, seen: int) -> Result:
    from dynamax.linear_gaussian_ssm import lgssm_filter
    from dynamax.linear_gaussian_ssm.inference import make_lgssm_params

    rng = np.random.default_rng(0)
    move, look = rng.normal(size=(size, size)) / (1 + size**0.5), rng.normal(size=(seen, size))
    readings = rng.normal(size=(SERIES, STEPS, seen))

    def step(p: Any, previous: Any) -> None:
        x = numpyro.sample("x", dist.Normal(move @ previous.x, 0.5))
        numpyro.sample("y", dist.Normal(look @ x, 1.0))

    model = graphs.StateSpace(lambda p: numpyro.sample("x", dist.Normal(jnp.zeros(size))), step, ["y"])

    def ours() -> Any:
        return graphs.infer(model, {"y": readings}, "gaussian")

    first, warm, memory = seconds(ours), seconds(ours, 7), peak_memory()
    with jax.enable_x64(True):
        # Its first state is the one that is first read, which is ours after a step.
        noise = 0.25 * np.eye(size)
        arrays = (np.zeros(size), move @ move.T + noise, move, noise, look, np.eye(seen))
        parameters = make_lgssm_params(*map(jnp.asarray, arrays))
        peer = jax.jit(jax.vmap(lgssm_filter, (None, 0)))

        def theirs() -> Any:
            return jax.block_until_ready(peer(parameters, readings))

        np.testing.assert_allclose(ours()["x"].mean, np.ravel(theirs().filtered_means), atol=1e-6)
        taken = seconds(theirs, 7)
    return Result(
        f"{SERIES:,} Kalman filters, state of {size}, readings of {seen}", "dynamax", first, warm, taken, memory
    )


def linear_filters() -> Iterator[Result]:
    yield from (beside_dynamax(size, seen) for size, seen in ((1, 1), (4, 2), (16, 8)))
