"""Motivated reasoning as a decision network: a belief is accepted for its expected outcome, not its probability."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from graphs import Network, Parameter


def network(worldviews: Sequence[str], hypotheses: Sequence[str]) -> Network:
    """The model for any world views and hypotheses. A tie goes to the last hypothesis."""
    views, count = len(worldviews), len(hypotheses)
    net = Network(
        "motivated",
        worldview_prior=Parameter(np.full(views, 1 / views), (0, 1), "probability of each world view", "P(PBS)"),
        hypothesis_given_worldview=Parameter(
            np.full((views, count), 1 / count), (0, 1), "what each world view expects", "P(Hyp | PBS)"
        ),
        evidence_mean=Parameter(
            np.linspace(-10, 10, count), meaning="typical evidence under each hypothesis", symbol="μ"
        ),
        evidence_precision=Parameter(0.005, (1e-4, 1), "weight given to evidence", "λ²", free=True, log=True),
        outcome_mean=Parameter(10 * np.eye(count) - 10, meaning="outcome by what is true and accepted", symbol="U"),
        outcome_variance=Parameter(1.0, (1e-9, np.inf), "spread of the outcome; it cannot change a decision", "s²"),
    )
    net.chance("worldview", worldviews, lambda p: p.worldview_prior, meaning="the prior belief system")
    net.chance(
        "hypothesis", hypotheses, lambda p: p.hypothesis_given_worldview, parents=["worldview"], meaning="what is true"
    )
    net.signal(
        "evidence",
        lambda p: dist.Normal(p.evidence_mean, p.evidence_precision**-0.5),
        parents=["hypothesis"],
        meaning="what is seen",
    )
    net.decision("accepted", hypotheses, sees=["evidence"], ties=hypotheses[-1], meaning="the hypothesis accepted")
    net.utility(
        "outcome",
        dist=lambda p: dist.Normal(p.outcome_mean, p.outcome_variance**0.5),
        parents=["hypothesis", "accepted"],
        meaning="what follows from accepting; negative is a cost",
    )
    return net


def doorbell() -> Network:
    """The paper's example: is the stranger at the door a robber or a courier?"""
    net = network(["hostile", "benevolent"], ["robbery", "delivery"])
    with net.editing():
        net.parameter(
            hostile=Parameter(0.5, (0, 1), "prior probability of the hostile world view", "x", free=True),
            miss_cost=Parameter(10.0, (0, 1000), "cost of missing a robbery", "M", free=True, log=True),
            false_alarm_cost=Parameter(10.0, (0, 1000), "cost of wrongly fearing one", "F", log=True),
        )
        net.fix(hypothesis_given_worldview=[[0.9, 0.1], [0.1, 0.9]])
        net.tie("worldview_prior", lambda p: [p.hostile, 1 - p.hostile])
        net.tie("outcome_mean", lambda p: jnp.array([[0, -p.miss_cost], [-p.false_alarm_cost, 0]]))
    return net
