"""Beliefs about the hidden factors under each policy, from the shared engines.

With the controls set by a policy, what remains is an ordinary temporal network whose outcomes enter as likelihoods.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import networkx as nx
import numpy as np
from jaxtyping import Float

from graphs.agents.active_inference.observation_model import ObservationModel
from graphs.agents.active_inference.transitions import Controls, Transition
from graphs.core.arrays import LOG_OF_ZERO, Array, at, choose, for_range, is_never, log, namespace, with_step
from graphs.core.errors import ModelError
from graphs.declare.blueprint import Blueprint
from graphs.declare.nodes import Node, Rule, as_parents
from graphs.inference.discrete.factor_graph import WITHOUT_EVIDENCE
from graphs.inference.discrete.marginal import Marginal
from graphs.inference.discrete.message_passing import FLOOR, Message, Site, Swept, floored_log
from graphs.inference.discrete.sum_product import Factor
from graphs.inference.problem import Problem
from graphs.inference.scheme import Scheme

ByPolicy = dict[str, Float[Array, "tau _state policy agent"]]
"""For each factor, a belief about each step under each policy."""


class Perceived(NamedTuple):
    beliefs: ByPolicy
    energy: Float[Array, "policy agent"]
    """The negative free energy."""
    trace: tuple[ByPolicy, ByPolicy] | None
    """The beliefs and the prediction errors of each sweep, on a new first axis."""


class Question(NamedTuple):
    """All that one step's perception is given. The numbers of steps may be traced."""

    transitions: Sequence[Transition]
    controls: Controls
    likelihoods: Sequence[Float[Array, "tau *factors agent"]]
    """For each of the observation model's `parts`; 1 for the steps still to come."""
    step: Any
    horizon: Any
    """The last step that there are beliefs about."""
    hindsight: Any
    """The steps before this one hear from their next."""


def under_policies(beliefs: Blueprint, observations: ObservationModel) -> Blueprint:
    """The factors without their controls, and one signal for each part of the likelihood."""

    def uncontrolled(rule: Rule) -> Rule:
        return Rule(parents=tuple(parent for parent in rule.parents if parent.name in observations.factors))

    factors = (beliefs[name] for name in observations.factors)
    nodes = [
        replace(node, rule=uncontrolled(node.rule), first=node.first and uncontrolled(node.first)) for node in factors
    ]
    scopes = enumerate(observations.parts)
    nodes += [Node(f"(likelihood {index})", "signal", Rule(parents=as_parents(scope))) for index, scope in scopes]
    return Blueprint({node.name: node for node in nodes}, beliefs.trial_steps)


def independent_parts(blueprint: Blueprint) -> list[Blueprint]:
    """Groups of factors with no edge or likelihood between them, whose joint need never be formed."""
    nodes = list(blueprint.nodes.values())
    graph = nx.empty_graph(node.name for node in nodes)
    graph.add_edges_from((node.name, parent.name) for node in nodes for rule in node.rules for parent in rule.parents)
    return [
        Blueprint({node.name: node for node in nodes if node.name in part}, blueprint.steps)
        for part in nx.connected_components(graph)
    ]


def sites_at(question: Question, observations: ObservationModel, tau: Any, steps: int) -> list[Site]:
    """The factors at one step, with their messages from the window around it."""
    forward: dict[str, list[Message]] = {name: [] for name in observations.factors}
    backward: dict[str, list[Message]] = {name: [] for name in observations.factors}
    for transition in question.transitions:
        holds = transition.holds_at(tau)
        forward[transition.node.name].append(Message([transition.forward.placed(0, tau)], holds))
        for (parent, lag), table in transition.backward.items():
            if lag == 0:
                backward[parent].append(Message([table.placed(0, tau)], holds))
            elif steps > 1 and not is_never(tau < question.hindsight):
                backward[parent].append(Message([table.placed(1, tau + 1)], tau < question.hindsight))

    scopes = (tuple((name, 0) for name in part) for part in observations.parts)
    factors = [
        Factor(scope, at(series, tau)[..., None, :]) for scope, series in zip(scopes, question.likelihoods, strict=True)
    ]
    # A likelihood of 1 changes nothing, so a traced step need not ask whether it has been observed.
    evidence = [] if is_never(tau <= question.step) else [Message(factors)]
    shared = choose(
        (tau > 0) & (tau < question.horizon) & (tau <= question.step), 1 - 1 / len(observations.factors), 0.0
    )
    return [Site((name, 0), forward[name], backward[name], evidence, shared) for name in observations.factors]


def pass_messages(
    scheme: Marginal, question: Question, observations: ObservationModel, start: ByPolicy, traced: bool
) -> Perceived:
    """SPM's sweeps, from beliefs that have been flattened."""
    passing, xp = scheme.passing, namespace(start)
    steps, _, *cases = next(iter(start.values())).shape

    def sweep(old: ByPolicy, scored: bool) -> Swept:
        def visit(tau: Any, carried: tuple[Swept, dict[str, Array]]) -> tuple[Swept, dict[str, Array]]:
            (beliefs, energy, gradients), before = carried
            following = choose(tau < steps - 1, tau + 1, tau)
            window = {(name, -1): belief for name, belief in before.items()}
            for offset, step in enumerate((tau, following)):
                window |= {(name, offset): at(series, step) for name, series in old.items()}
                window |= {(name, offset - 1): at(masks, step) for name, masks in question.controls.items()}
            swept = passing.visit(sites_at(question, observations, tau, steps), window, scored, traced)

            def written(series: ByPolicy, found: Mapping[Any, Array]) -> ByPolicy:
                return {name: with_step(series[name], tau, found[name, 0]) for name in series}

            gradients = written(gradients, swept.gradients) if traced else None
            now = {name: swept.beliefs[name, 0] for name in old}
            return Swept(written(beliefs, swept.beliefs), energy + swept.energy, gradients), now

        blank = Swept(old, xp.zeros(cases), jax.tree.map(xp.zeros_like, old) if traced else None)
        unread = {name: series[0] for name, series in old.items()}
        return for_range(xp, 0, question.horizon + 1, visit, (blank, unread))[0]

    passed = passing.run(sweep, start, tuple(cases), traced)
    return Perceived(passed.beliefs, passed.energy, passed.trace)


def smooth(scheme: Scheme, question: Question, blueprint: Blueprint, before: ByPolicy, sweeps: int | None) -> Perceived:
    """By an engine that solves the whole network, with each pair of policy and agent as one case.

    It has no sweeps, so its trace of so many `sweeps` steps from the beliefs `before` to the new ones.
    """
    xp = namespace(before)
    steps, _, *cases = next(iter(before.values())).shape

    def by_case(array: Float[Array, "*rest #policy #agent"]) -> Float[Array, "*rest #case"]:
        rest = array.shape[:-2]
        return (array if array.shape[-2:] == (1, 1) else xp.broadcast_to(array, (*rest, *cases))).reshape(*rest, -1)

    def by_policy(array: Float[Array, "*rest #case"]) -> Float[Array, "*rest policy agent"]:
        rest = array.shape[:-1]
        return xp.broadcast_to(array, (*rest, cases[0] * cases[1])).reshape(*rest, *cases)

    # The floor that SPM adds to messages, so that a policy which the outcomes contradict still has beliefs.
    tables = {
        transition.node.key(transition.rule): by_case(transition.forward.under(question.controls).values) + FLOOR
        for transition in question.transitions
    }
    signals = {f"(likelihood {n})": by_case(log(own)[..., None, :]) for n, own in enumerate(question.likelihoods)}
    scheme = scheme.arranged(lambda by_agent: by_case(by_agent[..., None, :]))
    solved = [scheme.solve(Problem(part, steps, tables, {}, signals)) for part in independent_parts(blueprint)]
    if any(WITHOUT_EVIDENCE in solution.diagnostics for solution in solved):
        raise ModelError(f"Active inference scores policies by their log evidence, and '{scheme.name}' gives none.")
    marginals = {name: by_policy(series) for solution in solved for name, series in solution.marginals.items()}
    is_within = np.arange(steps)[:, None, None, None] <= question.horizon
    beliefs = {name: xp.where(is_within, marginals[name], before[name]) for name in before}
    energy = by_policy(xp.maximum(sum(solution.log_evidence for solution in solved), steps * LOG_OF_ZERO))
    if sweeps is None:
        return Perceived(beliefs, energy, None)

    sweep = np.arange(sweeps)[:, None, None, None, None]
    changes = {name: floored_log(beliefs[name]) - floored_log(before[name]) for name in before}
    activity = {name: xp.where(sweep == 0, before[name], beliefs[name]) for name in before}
    errors = {name: (sweep == 1) * (change - change.mean(1, keepdims=True)) for name, change in changes.items()}
    return Perceived(beliefs, energy, (activity, errors))
