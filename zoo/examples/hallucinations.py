"""Conditioned hallucinations, after Powers, Mathys and Corlett (2017). A light comes with a faint tone, often at first
and then seldom. The listener tracks that tendency and its volatility, and may hear a tone that is only expected.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import graphs
import zoo
from graphs import Array, Parameter


def first(p: Any) -> None:
    numpyro.sample("volatility", dist.Normal(0, 0.5))
    numpyro.sample("tendency", dist.Normal(0, 1))


def step(p: Any, previous: Any) -> None:
    volatility = numpyro.sample("volatility", dist.Normal(0.8 * previous.volatility, 0.3))
    tendency = numpyro.sample("tendency", dist.Normal(0.9 * previous.tendency, p.drift * jnp.exp(volatility / 2)))
    numpyro.sample("tone", dist.Bernoulli(logits=tendency))


def hear(p: Any, belief: graphs.Belief) -> Array:
    """The percept weighs what is expected against the tone's strength, which is how often it is detected."""
    percept = (p.prior_weight * jax.nn.sigmoid(belief.mean("tendency")) + p.strength) / (p.prior_weight + 1)
    yes = jax.nn.sigmoid(p.precision * (2 * percept - 1))
    return jnp.stack([yes, 1 - yes])


def fading(rng: np.random.Generator, p: Any, trials: int) -> dict[str, np.ndarray]:
    tone = rng.random(trials) < np.linspace(0.95, 0.4, trials)
    return {"tone": 1.0 * tone, "strength": tone * rng.choice([0.25, 0.5, 0.75], trials)}


def false_alarms(run: zoo.Columns) -> dict[str, Array]:
    is_silent = run["tone"] == 0
    return {"false_alarms": (is_silent & (run["heard"] == 0)).sum(0) / is_silent.sum(0).clip(1)}


listener = graphs.StateSpace(
    first,
    step,
    ["tone"],
    drift=Parameter(0.7, (0.05, 2), "usual SD of the tendency's step", "exp(ω/2)", log=True),
    strength=Parameter(0.0, (0, 1), "how often this trial's tone would be detected", "u"),
    prior_weight=Parameter(1.0, (0.05, 20), "weight of the expectation against the senses", "ν", free=True, log=True),
    precision=Parameter(5.0, (0.5, 50), "how closely answers follow the percept", "β", free=True, log=True),
)
task = zoo.Task(
    listener,
    [zoo.Choice(column="heard", options=["yes", "no"], policy=hear, before=True)],
    trials=180,
    design=fading,
    method=graphs.Gaussian(points=4),
    example={"tone": [1, 1, 1, 0, 1, 0, 0]},
    traces=["p_heard_yes", "mean_tendency"],
    summarise=false_alarms,
)
model = zoo.Model("hallucinations", {"conditioning": task}, source=__file__, sliders={"prior_weight": [0.25, 1, 4]})
