"""The four-armed restless bandit of Daw et al. (2006). Each arm's mean payoff wanders, and the learner tracks all four.
The model is linear and Gaussian, so `exact` is the Kalman filter. Choices follow the means, with a bonus for doubt.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import graphs
import zoo
from graphs import Array, Parameter

ARMS, CENTRE, DECAY = 4, 50.0, 0.9836


def first(p: Any) -> None:
    numpyro.sample("means", dist.Normal(jnp.full(ARMS, CENTRE), 15.0))


def step(p: Any, previous: Any) -> None:
    means = numpyro.sample("means", dist.Normal(CENTRE + DECAY * (previous.means - CENTRE), p.drift))
    numpyro.sample("payoff", dist.Normal(means[jnp.asarray(p.arm, int) - 1], p.noise))


def choose(p: Any, belief: graphs.Belief) -> Array:
    return jax.nn.softmax(p.precision * (belief.mean("means") + p.bonus * jnp.sqrt(belief.variance("means"))))


world = graphs.StateSpace(
    first,
    step,
    ["payoff"],
    {"arm": 1.0},
    drift=Parameter(2.8, (0.1, 30), "SD of a mean's step", "σ_d", log=True),
    noise=Parameter(4.0, (0.1, 30), "SD of a payoff around its mean", "σ_o", log=True),
)
beliefs = world.variant(
    lambda model: model.parameter(
        precision=Parameter(0.2, (0.01, 2), "how closely choices follow the means", "β", free=True, log=True),
        bonus=Parameter(0.5, (-3, 3), "points that one SD of doubt is worth", "φ", free=True),
    )
)
task = zoo.Task(
    graphs.ClosedLoop(world, beliefs, "arm", [1, 2, 3, 4], choose),
    trials=150,
    example={"arm": [1, 1, 3, 2], "payoff": [62.0, 55.0, 40.0, 71.0]},
    traces=["payoff", "p_choice_1"],
    summarise=lambda run: {"switches": (run["choice"][1:] != run["choice"][:-1]).mean(0)},
)
model = zoo.Model("restless", {"restless": task}, source=__file__)
