"""One verdict on the person sets two traits, so evidence about warmth colours the impression of competence."""

import numpy as np

import graphs
import zoo
from zoo.models.splitting.graph import BEHAVIOURS, INTENTIONS, bell, disposition


def two_traits(net: graphs.Network) -> None:
    """Splitting along warmth and competence"""
    disposition(net, "competence", INTENTIONS, "how able the other is")
    net.chance(
        "performance",
        BEHAVIOURS,
        lambda p: bell(11, 1 + 2 * np.arange(5), p.pi_o1),
        parents=["competence"],
        observed=True,
        meaning="how well the other does a job",
    )


model = zoo.load("splitting", "impressions").variant(two_traits, psi_split=0.25)
