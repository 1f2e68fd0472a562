"""Stress raises the cost of a miss, so the same evidence is read more fearfully."""

import jax.numpy as jnp
import numpyro.distributions as dist

import graphs
import zoo


def stress(net: graphs.Network) -> None:
    """Stress raises the cost of a miss"""
    net.parameter(
        stress_gain=graphs.Parameter(
            5.0, (1, 100), "how many times more a miss costs under stress", free=True, log=True
        )
    )
    net.chance("stress", ["calm", "stressed"], [0.5, 0.5], observed=True, meaning="the state that the person is in")
    costs = net.table_function("outcome")

    def outcome(p: graphs.Reader) -> dist.Normal:
        stressed = costs(p) * jnp.array([[1, p.stress_gain], [1, 1]])
        return dist.Normal(jnp.stack([costs(p), stressed], axis=-1), p.outcome_variance**0.5)

    net.connect("stress", "outcome", dist=outcome)
    net.connect("stress", "accepted")


model = zoo.load("motivated").variant(stress)
