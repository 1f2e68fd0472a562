"""The other's treatment of the player depends on the player's own worth, which the player infers from it."""

import jax.numpy as jnp
from jax.nn import softmax

import graphs
import zoo
from zoo.models.trust.graph import COOPERATION, other_utility, own_utility


def self_esteem(agent: graphs.Agent) -> None:
    """The player also infers their own esteem"""

    def bonus(p: graphs.Reader) -> jnp.ndarray:
        return p.own_esteem * jnp.array([1, -1])[:, None]

    for net, learning in ((agent.world, None), (agent.beliefs, graphs.Carry())):
        net.parameter(
            own_esteem=graphs.Parameter(
                0.3, (0, 5), "esteem of a worthy self, and its lack in an unworthy one", free=True
            )
        )
        net.chance("self", ["worthy", "unworthy"], [0.5, 0.5], learning=learning, meaning="the player's own worth")
        net.connect("self", "reply", table=lambda p: softmax(other_utility(p)[:, :, None] + bonus(p) * COOPERATION))
    agent.beliefs.connect(
        "self", "worth", table=lambda p: own_utility(p)[..., None] + bonus(p)[:, 0] * COOPERATION[:, None, None]
    )


model = zoo.load("trust").variant(self_esteem)
