"""Sketches of NumPyro programs, from the edges that tracing finds."""

from typing import Any

import jax
import networkx as nx
import numpy as np
from numpyro.infer.inspect import get_model_relations

from graphs.agents.closed_loop import ClosedLoop
from graphs.core.arrays import float64
from graphs.core.errors import ModelError, check_count
from graphs.declare.nodes import step_name
from graphs.declare.programs import NO_KEY, Site, StateSpace, running
from graphs.drawing.sketch import MOST_NODES, TITLES, Glyph, Sketch
from graphs.inference.continuous.program import is_program, programs


def kind(site: Site) -> str:
    return "chance" if site.discrete else "signal"


def contents(model: StateSpace) -> list[dict[str, Any]]:
    """Each site's law in the first state, and in a step from a fixed state with every control at 1."""
    dynamics = model.dynamics
    p = dynamics.reader(model.parameters.batch(), dict.fromkeys(dynamics.controls, 1.0))
    fixed = [{name: np.ones(site.shape, site.dtype) for name, site in sites.items()} for sites in dynamics.sites]
    traces = [dynamics.run(p, previous, NO_KEY, own) for previous, own in zip((None, fixed[0]), fixed, strict=True)]
    return [
        {
            name: (type(e.get("fn")).__name__, jax.tree.leaves(e.get("fn") if e["type"] == "sample" else e["value"]))
            for name, e in trace.items()
        }
        for trace in traces
    ]


def state_space_sketch(
    model: StateSpace, steps: int, title: str = "", decision: str = "", chosen_by_belief: bool = False
) -> Sketch:
    dynamics, (starting, stepping) = model.dynamics, contents(model)
    graph, sites = nx.DiGraph(), dynamics.sites[1]
    for name, site in dynamics.state.items():
        graph.add_node(
            step_name(name, -1), glyph=Glyph(name, kind(site), note="at the start"), site=site, content=starting[name]
        )
    for step in range(check_count("steps", steps, MOST_NODES // (len(sites) + len(dynamics.controls)))):
        for name in dynamics.controls:
            graph.add_node(
                step_name(name, step),
                glyph=Glyph(name, "decision" if name == decision else "input", step, name != decision),
            )
        for name, site in sites.items():
            graph.add_node(
                step_name(name, step),
                glyph=Glyph(name, kind(site), step, name not in dynamics.hidden),
                site=site,
                content=stepping[name],
            )
        for name, parents in dynamics.parents.items():
            graph.add_edges_from((step_name(parent, step - lag), step_name(name, step)) for parent, lag in parents)
        for name in dynamics.state if chosen_by_belief else ():
            graph.add_edge(step_name(name, step - 1), step_name(decision, step), informational=True)
    return Sketch(graph, title, [f"step {step}{' …' * (step == steps - 1)}" for step in range(steps)])


@float64
def static_sketch(function: Any, evidence: Any) -> Sketch:
    program, graph = programs(function, evidence)[0], nx.DiGraph()
    with running("the program"):
        relations = get_model_relations(program.model)
    for name, site in program.sites.items():
        graph.add_node(name, glyph=Glyph(name, kind(site), observed=site.observed), site=site)
    graph.add_edges_from((parent, name) for name, parents in relations["sample_sample"].items() for parent in parents)
    plates = {
        name.removesuffix("__CLONE") + " " * ("__CLONE" in name): own
        for name, own in relations["plate_sample"].items()
        if own
    }
    return Sketch(graph, plates=plates)


def program_panels(declared: Any, evidence: Any, steps: int) -> list[Sketch]:
    if isinstance(declared, ClosedLoop):
        graphs = zip((declared.world, declared.beliefs), TITLES, (False, True), strict=True)
        control = declared.control or ""
        return [state_space_sketch(model, steps, title, control, own and bool(control)) for model, title, own in graphs]
    if isinstance(declared, StateSpace):
        return [state_space_sketch(declared, steps)]
    if is_program(declared):
        return [static_sketch(declared, evidence)]
    raise ModelError(f"Cannot draw a {type(declared).__name__}.")
