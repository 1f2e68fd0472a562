"""Hand washing. The agent doubts what a wash does, so it leans on senses that never say the hands are clean."""

from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from graphs import Array, Belief, ClosedLoop, Parameter, StateSpace
from zoo.models.ocd.sense import Sense

WORLD = {
    "wash_factor": Parameter(0.8, (0, 1), "share of the dirt that a wash leaves", "ρ"),
    "process_variance": Parameter(0.1, (1e-6, 100), "variance that a wash really adds", "q"),
    "sensory_variance": Parameter(50.0, (1e-3, 1e4), "variance of the senses", "R"),
}
BELIEFS = {
    "b": Parameter(
        1.0, (0.5, 500), "factor on the believed variance of a wash: 1 control, 100 OCD", "b", free=True, log=True
    ),
    "criterion": Parameter(
        5.0, (-5, 20), "dirt above which the hands need washing; 1 is perfectionism", "c", free=True
    ),
    "skew": Parameter(
        0.0, (-10, 10), "affective bias: below 0 the hands are believed dirtier than they look", "κ", free=True
    ),
    "prior_mean": Parameter(20.0, meaning="believed dirt at the start", symbol="m₀"),
    "prior_variance": Parameter(1.0, (1e-3, 1e4), "variance of that belief", "v₀"),
    "truncation_aware": Parameter(False, meaning="whether the agent knows that readings are never negative"),
}


def after_the_move(p: Any, previous: Any, doubt: Array | float) -> Array:
    mean = jnp.where(p.wash, p.wash_factor, 1) * previous.dirt
    return numpyro.sample("dirt", dist.Normal(mean, p.wash * jnp.sqrt(doubt * p.process_variance)))


def true_step(p: Any, previous: Any) -> None:
    dirt = after_the_move(p, previous, doubt=1.0)
    numpyro.sample("look", dist.TruncatedNormal(dirt, jnp.sqrt(p.sensory_variance), low=0.0))


def believed_step(p: Any, previous: Any) -> None:
    dirt, sd = after_the_move(p, previous, doubt=p.b), jnp.sqrt(p.sensory_variance)
    numpyro.sample("look", Sense(dirt, sd, p.skew, p.truncation_aware))


def wash_if_dirty(p: Any, belief: Belief) -> list[Array]:
    dirty = belief.above("dirt", p.criterion)
    return [1 - dirty, dirty]


def span(p: Any) -> dict[str, tuple[Array, Array]]:
    room = 5 * jnp.sqrt(jnp.maximum(p.sensory_variance, p.prior_variance))
    return {"dirt": (jnp.minimum(p.prior_mean, 0) - room, jnp.maximum(p.prior_mean, p.initial_dirt) + room)}


def agent() -> ClosedLoop:
    world = StateSpace(
        lambda p: numpyro.deterministic("dirt", jnp.asarray(p.initial_dirt)),
        true_step,
        ["look"],
        {"wash": 0.0},
        initial_dirt=Parameter(20.0, meaning="true dirt at the start", symbol="x₀"),
        **WORLD,
    )
    beliefs = StateSpace(
        lambda p: numpyro.sample("dirt", dist.Normal(p.prior_mean, jnp.sqrt(p.prior_variance))),
        believed_step,
        ["look"],
        {"wash": 0.0},
        **WORLD,
        **BELIEFS,
    )
    return ClosedLoop(world, beliefs, "wash", [0, 1], wash_if_dirty, span)
