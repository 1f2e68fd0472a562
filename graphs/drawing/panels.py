"""The panels of any model's diagram."""

from __future__ import annotations

from typing import Any

from graphs.core.arrays import float64
from graphs.core.errors import check_count
from graphs.declare.cpds import DiscreteBayesianNetwork
from graphs.declare.network import as_network, believed, declaration
from graphs.declare.store import MOST_STEPS
from graphs.drawing.sketch import TITLES, Sketch, network_sketch, show_evidence, show_posterior
from graphs.inference.posterior import Posterior


@float64
def sketches(
    model: Any, evidence: Any = None, posterior: Posterior | None = None, steps: int | None = None
) -> list[Sketch]:
    """The panels of a model's diagram; an agent has two."""
    declared, steps = declaration(model), steps if steps is None else check_count("steps", steps, MOST_STEPS)
    if not isinstance(believed(model), DiscreteBayesianNetwork):
        from graphs.drawing.program_sketch import program_panels  # NumPyro is slow to import

        found = program_panels(declared, evidence, steps or 2)
    elif hasattr(declared, "world"):
        shown = steps or (2 if declared.world.blueprint.temporal else None)
        found = [
            network_sketch(graph, title, shown)
            for graph, title in zip((declared.world, declared.beliefs), TITLES, strict=True)
            if graph.blueprint.nodes
        ]
    else:
        found = [network_sketch(as_network(declared), steps=steps)]
    if posterior is not None:
        show_posterior(found[-1], posterior)
    elif evidence and isinstance(believed(model), DiscreteBayesianNetwork):
        show_evidence(found[-1], as_network(model), evidence)
    return found
