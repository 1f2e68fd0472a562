"""A trust game: the investor moves, and a trustee of unknown type replies."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.nn import softmax

from graphs import Agent, Array, Carry, Episode, KLControl, Network, Parameter

TYPES = ("prosocial", "antisocial")
MOVES = ("cooperate", "defect")
COOPERATION = np.array([1, -1])
"""A player gains esteem by cooperating, and loses it by defecting."""

GAME: dict[str, Any] = {
    "beta": Parameter(0.05, (0.001, 1), "weight of money against esteem", "β", free=True, log=True),
    "esteem_prosocial": Parameter(0.31, (-5, 5), "esteem of the prosocial type", "e₀", free=True),
    "esteem_antisocial": Parameter(-0.09, (-5, 5), "esteem of the antisocial type", "e₁", free=True),
    "payoff_self": Parameter(np.array([26.0, 21, 10, 18]), meaning="own payoff for cc, dc, cd, dd (own move first)"),
    "payoff_other": Parameter(np.array([26.0, 7, 42, 10]), meaning="the other's payoff for cc, dc, cd, dd"),
}


def esteem(p: Any) -> Array:
    return jnp.array([p.esteem_prosocial, p.esteem_antisocial])[:, None, None]


def money(payoffs: Array, p: Any) -> Array:
    """(move, reply)."""
    return p.beta * payoffs.reshape(2, 2).T


def own_utility(p: Any) -> Array:
    return money(p.payoff_self, p) + esteem(p) * COOPERATION[:, None]


def other_utility(p: Any) -> Array:
    return money(p.payoff_other, p) + esteem(p) * COOPERATION


def game(name: str, prior: Any, learning: Carry | None, **parameters: Any) -> Network:
    net = Network(name, **GAME, **parameters)
    net.chance("type", TYPES, prior, learning=learning, meaning="what kind of person the other is")
    net.decision("move", MOVES, meaning="the investor's move")
    net.chance(
        "reply",
        MOVES,
        lambda p: softmax(other_utility(p)),
        parents=["type", "move"],
        observed=True,
        meaning="the other's move",
    )
    return net


def measures(round_: Episode) -> dict[str, Array]:
    return {
        "antisocial_at_choice": round_.beliefs["type"][0, 0, 1],
        "antisocial_by_bayes": round_.detail["exact"]["type"][0, 0, 1],
        "antisocial_carried": round_.detail["carried"]["type"][0, 0, 1],
        "precision_at_choice": round_.precision[0],
    }


def agent() -> Agent:
    partner = Parameter(1.0, (0, 1), "probability that a simulated partner is antisocial")
    world = game("world", [0.5, 0.5], None, partner_antisocial=partner)
    beliefs = game(
        "beliefs",
        lambda p: [1 - p.prior_antisocial, p.prior_antisocial],
        Carry(),
        prior_antisocial=Parameter(0.5, (0, 1), "belief in an antisocial other at the start", "p", free=True),
        alpha=Parameter(8.0, (0.1, 100), "shape of the prior on precision", "α", log=True),
        theta=Parameter(1.0, (0.01, 100), "rate of the prior on precision", "θ", log=True),
        sweeps=Parameter(16, (1, 10_000), "iterations of the scheme", "N", whole=True),
        carry=Parameter("exact", meaning="which posterior becomes the next prior", choices=("exact", "variational")),
        goals=Parameter(
            "belief_weighted", meaning="whether goals follow beliefs", choices=("belief_weighted", "fixed")
        ),
    )
    beliefs.utility("worth", own_utility, parents=["type", "move", "reply"], meaning="money and esteem")
    mind = KLControl(
        shape=lambda p: p.alpha,
        rate=lambda p: p.theta,
        sweeps=lambda p: p.sweeps,
        goals_follow_belief=lambda p: p.goals == "belief_weighted",
        carry_optimism=lambda p: p.carry == "variational",
    )
    return Agent(world, beliefs, mind, measures=measures)
