"""A mind that chooses by expected utility over a decision network, as `decide` would."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from graphs.agents.lookahead import Lookahead, is_immediate, plan_of
from graphs.agents.memory import widened
from graphs.agents.observer import Filtered, Observer, problem_so_far
from graphs.agents.protocol import Context, Seen
from graphs.agents.records import for_each_agent
from graphs.core.arrays import Array, at, softmax
from graphs.core.errors import ModelError
from graphs.declare.blueprint import Blueprint, Variable
from graphs.declare.parameters import Parameter, Setting, check_setting
from graphs.inference.belief import Policy
from graphs.inference.discrete.decisions.messages import divided
from graphs.inference.discrete.exact import Exact

CHOICE_PRECISION = Parameter(1.0, (0.01, 20), "how reliably the better option is chosen", "β", free=True, log=True)


class Deliberation(NamedTuple):
    filtered: Filtered
    known: dict[str, Array]
    """For each decision, its belief at the start of this step, on no more than it will know."""
    previous: dict[str, Array]
    seen: dict[str, Array]


@dataclass(frozen=True, eq=False)
class ExpectedUtility(Observer):
    """Each option is chosen by a softmax of its expected utility, with all later decisions made optimally.

    A decision knows only what it `sees` and recalls, and what earlier trials taught. Tables learn from all that is
    observed, the consequences of decisions too. Under an approximate scheme the present beliefs are the scheme's, and
    later decisions are still taken to be optimal.

    Args:
        precision: The softmax's inverse temperature; by default the parameter `choice_precision`.
    """

    precision: Setting = None

    def __post_init__(self) -> None:
        check_setting("precision", self.precision)

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        return {"choice_precision": CHOICE_PRECISION} if self.precision is None else {}

    def scans(self, context: Context) -> bool:
        return super().scans(context) and is_immediate(context.beliefs)

    def batch_sizes(self, beliefs: Blueprint) -> tuple[int, int]:
        return super().batch_sizes(beliefs) if is_immediate(beliefs) else (32, 32)

    def begin(self, context: Context, state: dict[str, Array]) -> Deliberation:
        filtered = super().begin(context, state)
        context.constants["lookahead"] = Lookahead(context)
        return Deliberation(filtered, {}, {}, {})

    def observe(self, context: Context, state: Deliberation, seen: Seen) -> Deliberation:
        if not context.closing:
            return state._replace(seen=dict(seen))
        known = {}
        if plans_ahead(context) and context.steps > 1:
            known = context.constants["lookahead"].close(context, state.known, state.previous, seen)
        filtered = super().observe(context, state.filtered, seen)
        return Deliberation(filtered, *for_each_agent((known, dict(seen), {}), context.agents, context.xp))

    def respond(self, context: Context, state: Deliberation, decision: str) -> Array:
        beliefs: Blueprint = context.beliefs
        for parent in beliefs[decision].rule_at(0 if context.first else 1).parents:
            if not parent.lag and parent.name not in state.seen:
                raise ModelError(f"The decision '{decision}' sees '{parent.name}', which in the world comes after it.")
        evidence = (*state.filtered.evidence, state.seen)
        if plans_ahead(context):
            tilts = {} if context.scheme.is_exact else departures(context, decision, evidence)
            lookahead = context.constants["lookahead"]
            utilities = lookahead.utilities(context, decision, state.known, state.previous, state.seen, tilts)
        else:
            utilities = approximate_utilities(context, decision, evidence)
        context.record(f"utility_{decision}", utilities)
        precision = context.values((lambda p: p.choice_precision) if self.precision is None else self.precision)
        return softmax(precision * utilities)

    def report(self, context: Context, state: Deliberation, policy: Policy) -> Array:
        return super().report(context, state.filtered, policy)

    def learn(self, context: Context, state: Deliberation) -> dict[str, Array]:
        return super().learn(context, state.filtered)

    def reported(self, beliefs: Blueprint) -> Sequence[str]:
        return [*super().reported(beliefs), *(f"utility_{node.name}" for node in beliefs.of_kind("decision"))]


def plans_ahead(context: Context) -> bool:
    """Whether the options are valued by backward induction, and not by the scheme alone."""
    return context.scheme.is_exact or not plan_of(context).schedule.immediate


def knowledge(context: Context, decision: str, evidence: Sequence[Seen]) -> tuple[int, list[dict[str, Any]]]:
    """A decision's stage, and for each step so far what the decision knows of it."""
    schedule = plan_of(context, whole=True).schedule
    index = next(index for index in schedule.open if schedule.stages[index].choice == (decision, context.step))
    known: list[dict[str, Any]] = [{} for _ in evidence]
    for name, when in schedule.known_at(index):
        known[when][name] = evidence[when][name]
    return index, known


def departures(context: Context, decision: str, evidence: Sequence[Seen]) -> dict[Variable, Array]:
    """For each chance variable, the ratio of the scheme's belief to the exact one, on what the decision knows."""
    problem = replace(problem_so_far(context, knowledge(context, decision, evidence)[1]), steps=context.step + 1)
    own, exact = (scheme.solve(problem).marginals for scheme in (context.method, Exact()))
    ratios = {node.name: divided(own[node.name], exact[node.name]) for node in problem.blueprint.of_kind("chance")}
    return {(name, step): ratio for name, series in ratios.items() for step, ratio in enumerate(series)}


def approximate_utilities(context: Context, decision: str, evidence: Sequence[Seen]) -> Array:
    """(option, agent): the scheme's own beliefs, on what the decision knows and with each option in turn."""
    blueprint, step = widened(context.beliefs), context.step
    schedule = plan_of(context, whole=True).schedule
    index, known = knowledge(context, decision, evidence)
    group = schedule.group_of(index)
    paid = [
        family
        for stage in range(index, schedule.last_stage[group] + 1)
        for family in schedule.utilities_of(group, stage)
    ]
    keys = tuple(family.key for family in paid)

    utilities = []
    for option in range(blueprint.sizes[decision]):
        known[step][decision] = np.full(1, option)
        problem = problem_so_far(context, known)
        problem = replace(problem, steps=step + 1)
        joints = context.method.solve(problem, keys).families
        terms = (joints[family.key][-1] * at(problem.tables[family.key], step) for family in paid)
        utilities.append(sum((term.sum(tuple(range(term.ndim - 1))) for term in terms), np.zeros(context.agents)))
    return context.xp.stack(utilities)
