"""A model's content, part by part. Its fingerprint is made of these parts and of nothing else, so `diff` sees all."""

import os
from collections.abc import Iterator
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from graphs.agents.active_inference.mind import ActiveInference
from graphs.agents.agent import LOWER_TITLES, Agent
from graphs.agents.paired import Paired
from graphs.core.arrays import float64
from graphs.core.files import reading
from graphs.core.fingerprint import digest
from graphs.declare.network import Network
from graphs.declare.nodes import Rule
from zoo.tasks.rules import RuleTask
from zoo.tasks.schedule import Design
from zoo.tasks.spec import ModelSpec
from zoo.tasks.task import Task

Part = tuple[tuple[str, str], Any]
"""Where it is and what it is, in words, with its content."""
SIDES = {"world": "The world", "beliefs": "The agent's beliefs"}


def graph_parts(graph: Any, where: str) -> Iterator[Part]:
    if not isinstance(graph, Network):
        dynamics = graph.dynamics
        yield (where, "the program of the first state"), dynamics.first
        yield (where, "the program of a step"), (dynamics.step, dynamics.observed)
        yield from (((where, f"the control {name}"), default) for name, default in dynamics.controls.items())
        return

    def content(key: str, rule: Rule) -> Any:
        """A function may read a file, so its numbers count as well as its code."""
        numbers = graph.tables.get(key, rule.table)
        return replace(rule, table=rule.table if callable(rule.table) else None), numbers

    blueprint = graph.blueprint
    for node in blueprint.nodes.values():
        rules = [content(node.key(rule), rule) for rule in node.rules]
        yield (where, f"the node {node.name}"), (replace(node, rule=Rule(), first=None, meaning=""), rules)
        yield (where, f"the meaning of {node.name}"), node.meaning
    yield (where, "the number of steps"), blueprint.steps
    yield (where, "the order of the decisions"), [node.name for node in blueprint.order if node.kind == "decision"]


def mind_parts(agent: Paired, where: str) -> Iterator[Part]:
    mind: Any = agent.mind if isinstance(agent, Agent) else agent.setup.mind
    yield (where, "the way of choosing"), type(mind)
    settings = {entry.name: getattr(mind, entry.name) for entry in fields(mind)} if is_dataclass(mind) else vars(mind)
    if isinstance(mind, ActiveInference):
        policies = mind.numbered(agent.beliefs.blueprint).listed(agent.beliefs.blueprint)
        yield from (((where, f"the policy {name}"), policy) for name, policy in policies.items())
        yield (where, "the order of the policies"), list(policies)
        del settings["policies"]
    yield from (((where, name), value) for name, value in settings.items() if value is not None)


def design_content(model: ModelSpec, design: Design) -> Any:
    """A function may read a file, so what it gives for one agent counts as well as its code."""
    if isinstance(design, str | os.PathLike):
        with reading(design):
            return Path(design).read_bytes()
    if not callable(design):
        return design
    task = model.task
    p = task.setup.world.view(task.all_values(task.declaration.parameters.batch())).reader()
    return design, design(np.random.default_rng(0), p, task.usual_trials)


def parameter_parts(model: ModelSpec) -> Iterator[Part]:
    parameters = model.parameters
    for name, declared in parameters.declared.items():
        low, high = declared.bounds
        yield (
            ("", f"the parameter {name}"),
            replace(declared, default=None, free=False, bounds=(float(low), float(high))),
        )
        yield ("", f"the value of {name}"), parameters.values[name]
        yield ("", f"whether {name} is fitted"), name in model.free_parameters
    yield from ((("", f"the tie of {name}"), rule) for name, rule in parameters.tied.items())
    if isinstance(model.declaration, Paired):
        own_ties = (
            (name, rule)
            for name, rule in model.declaration.parameters_of("world").tied.items()
            if parameters.tied.get(name) is not rule
        )
        yield from (((SIDES["world"], f"the tie of {name}"), rule) for name, rule in own_ties)


def declaration_parts(declaration: Any) -> Iterator[Part]:
    if not isinstance(declaration, Paired):
        yield from graph_parts(declaration, "")
        return
    for side, title in SIDES.items():
        yield from graph_parts(getattr(declaration, side), title)
    yield from mind_parts(declaration, "The mind")
    for number, intervention in enumerate(declaration.setup.interventions, 1):
        yield ("", f"intervention {number}"), intervention
    yield ("", "the measures"), declaration.setup.measures
    if isinstance(declaration, Agent) and (lower := declaration.lower):
        yield from graph_parts(lower.world, LOWER_TITLES[0])
        yield from graph_parts(lower.beliefs, LOWER_TITLES[1])
        yield from mind_parts(lower, "The lower mind")
        yield from ((("The lower mind", f"the link of {name}"), link) for name, link in lower.links.items())
        yield ("The lower mind", "stop_below"), lower.stop_below


@float64
def parts(model: ModelSpec) -> dict[tuple[str, str], Any]:
    task = model.task
    found = dict(declaration_parts(model.declaration)) | dict(parameter_parts(model))
    settings = {entry.name: getattr(task, entry.name) for entry in fields(Task) if entry.name != "declaration"}
    settings |= {"design": design_content(model, task.design), "method": model.method or task.method}
    if isinstance(model.method, str) and any(own.name == model.method for own in model.offered):
        settings["method"] = model.scheme()
    found |= {("The task", name): value for name, value in settings.items()}
    if isinstance(task, RuleTask):
        host = task.host
        found["", "the learning rule"] = task.rule
        found["The task", "the world"] = (
            [part for world in host.agent.graphs("world") for part in graph_parts(world, "")],
            host.columns,
            host.until,
            dict(task.host_parameters.values),
        )
    return found


def fingerprint(model: ModelSpec) -> str:
    return digest(sorted((label, digest(content)) for label, content in parts(model).items()))
