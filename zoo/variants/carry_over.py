"""The last belief about the context becomes the next prior, in place of counts that never decay."""

import graphs
import zoo


def carry_over(agent: graphs.Agent) -> None:
    """The belief about the context carries over"""
    agent.beliefs.parameter(
        persistence=graphs.Parameter(0.9, (0, 1), "share of the last belief that is kept", free=True)
    )
    agent.beliefs.learn("context[0]", graphs.Carry(lambda p: p.persistence))


model = zoo.load("reversal").variant(carry_over)
