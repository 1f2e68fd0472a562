"""The agent expects the advisor to stay as they were, so a belief can persist without any habit."""

import numpy as np

import graphs
import zoo


def persistent_advisor(agent: graphs.Agent) -> None:
    """The advisor persists across trials"""
    beliefs = agent.beliefs
    beliefs.parameter(
        persistence=graphs.Parameter(0.8, (0, 1), "how far the advisor is expected to stay the same", free=True)
    )
    beliefs.learn("advisor[0]", graphs.Carry(lambda p: p.persistence))
    # In the paper the stance alone sets the advisor's next state, which would erase what was carried.
    by_stance = beliefs.table_function("advisor")
    beliefs.replace("advisor", table=lambda p: (1 - p.persistence) * by_stance(p) + p.persistence * np.eye(2)[:, None])


model = zoo.load("delusion").variant(persistent_advisor)
