"""Taking a stance no longer settles what the advisor is, which loosens the hold of a habit on belief."""

import graphs
import zoo


def loose_transitions(agent: graphs.Agent) -> None:
    """Lowered transition precision"""
    beliefs = agent.beliefs
    beliefs.parameter(
        transition_precision=graphs.Parameter(
            0.8, (0.5, 1), "how surely the advisor matches the stance", "b", free=True
        )
    )
    certain = beliefs.table_function("advisor")
    beliefs.replace(
        "advisor", table=lambda p: p.transition_precision * certain(p) + (1 - p.transition_precision) * (1 - certain(p))
    )


model = zoo.load("delusion").variant(loose_transitions, likelihood_precision=0.75, mood=-1.0)
