"""Taking a stance no longer settles what the advisor is. Under exact inference that ends the false inferences, once the
stance is less precise than the feedback. Under the paper's scheme, shown here, it changes almost nothing: a slight lean
still grows into near certainty.
"""

import graphs
import zoo


def loose_transitions(agent: graphs.Agent) -> None:
    """Lowered transition precision"""
    beliefs = agent.beliefs
    beliefs.parameter(
        transition_precision=graphs.Parameter(
            0.6, (0.5, 1), "how surely the advisor matches the stance", "b", free=True
        )
    )
    certain = beliefs.table_function("advisor")
    beliefs.replace(
        "advisor", table=lambda p: p.transition_precision * certain(p) + (1 - p.transition_precision) * (1 - certain(p))
    )


model = zoo.load("delusion").variant(loose_transitions, likelihood_precision=0.75, mood=-1.0)
