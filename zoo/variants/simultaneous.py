"""The other moves without seeing the player's move, as in a prisoner's dilemma."""

from jax.nn import softmax

import graphs
import zoo
from zoo.models.trust.graph import other_utility


def simultaneous(agent: graphs.Agent) -> None:
    """Both players move at once"""
    for net in (agent.world, agent.beliefs):
        # Not knowing the move, the other gives both equal weight.
        net.disconnect("move", "reply", table=lambda p: softmax(other_utility(p).mean(axis=1)))


model = zoo.load("trust").variant(simultaneous)
