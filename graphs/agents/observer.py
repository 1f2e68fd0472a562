"""A mind that infers on a network within each trial, and learns between trials."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from graphs.agents.memory import initial_memory, memories, memory_axes, present_tables, widened
from graphs.agents.protocol import Axes, Context, Mind, Seen, applied
from graphs.agents.records import for_each_agent
from graphs.agents.regressors import SURPRISE, entropy, regressor_names
from graphs.core.arrays import LONGEST_UNROLLED, Array, at, namespace, stack
from graphs.declare.blueprint import Blueprint
from graphs.declare.nodes import DISCRETE
from graphs.inference.belief import Policy
from graphs.inference.discrete.exact import Slices
from graphs.inference.discrete.sum_product import outer
from graphs.inference.methods import is_users, network_schemes
from graphs.inference.problem import Beliefs, Problem

MESSAGE, LOG_TOTAL = "(message)", "(log total)"


class Filtered(NamedTuple):
    """What is known after the last step that closed."""

    marginals: dict[str, Array]
    message: Array | None = None
    """The joint that the step hands to the next."""
    lasting: Array | None = None
    """The same with the nodes that occur once. It costs more, so only beliefs about those are taken from it."""
    evidence: tuple[Seen, ...] = ()
    carried: Any = None
    solved: Beliefs | None = None
    """With `evidence` and `carried`, the state of an approximate scheme."""


def evidence_problem(context: Context, evidence: Mapping[str, Array], inputs: Mapping[str, Array]) -> Problem:
    """`evidence` and `inputs` have the step as their first axis."""
    blueprint = widened(context.beliefs)
    known = {
        name: series if blueprint.repeats(name) else series[:1]
        for name, series in evidence.items()
        if name in blueprint.nodes
    }
    problem = Problem.pose(blueprint, context.steps, context.constants["tables"], context.values, {**known, **inputs})
    return replace(problem, counts=context.constants["counts"])


def step_problem(context: Context, seen: Seen, copies: int = 1) -> Problem:
    inputs = {name: stack([at(series, context.step)] * copies) for name, series in context.inputs.items()}
    return evidence_problem(context, {name: stack([value] * copies) for name, value in seen.items()}, inputs)


def step_offset(context: Context, seen: Seen) -> Array | float:
    """What was taken off this step's log likelihoods. A later step may have other laws than the first."""
    as_first = step_problem(context, seen).offset
    return as_first if context.first else step_problem(context, seen, copies=2).offset - as_first


def problem_so_far(context: Context, evidence: Sequence[Seen]) -> Problem:
    """The whole trial, with nothing observed where these steps do not say."""
    series = {}
    for name in dict.fromkeys(name for seen in evidence for name in seen):
        missing = np.full(1, -1 if name in context.beliefs.sizes else np.nan)
        series[name] = stack(
            [evidence[step].get(name, missing) if step < len(evidence) else missing for step in range(context.steps)]
        )
    return evidence_problem(context, series, context.inputs)


def or_nan(marginal: Array) -> Array:
    """Evidence that is impossible leaves no belief."""
    return namespace(marginal).where(marginal.sum(0) > 0, marginal, np.nan)


@dataclass(frozen=True, eq=False)
class Observer(Mind):
    """It believes on all that it has seen and done, and takes any decision at random."""

    batched: ClassVar[bool] = True

    def methods(self, beliefs: Blueprint) -> Mapping[str, Any]:
        return network_schemes(beliefs)

    def scans(self, context: Context) -> bool:
        return context.scheme.is_exact

    def uncompiled_seconds(self, beliefs: Blueprint, scheme: Any, agents: int) -> float:
        """An approximation solves all of the past at each step, which for a long trial takes minutes to compile."""
        is_long = (beliefs.trial_steps or np.inf) > LONGEST_UNROLLED
        return 0.0 if is_long and not (scheme.is_exact or is_users(scheme)) else np.inf

    def start(self, context: Context) -> dict[str, Array]:
        return initial_memory(memories(widened(context.beliefs), context.values))

    def begin(self, context: Context, state: dict[str, Array]) -> Any:
        context.constants["memory"] = state
        context.constants["tables"] = present_tables(
            widened(context.beliefs), context.values, context.inputs, state, context.xp
        )
        context.constants["counts"] = {key: counts[None] for key, counts in state.items()}
        return Filtered({})

    def families(self, context: Context) -> tuple[str, ...]:
        """The rules whose joint is needed after the trial."""
        continuous = [key for key, _, _ in context.beliefs.rules("utility", "signal") if context.wants("smoothed")]
        return (*context.constants["memory"], *continuous)

    def exact_step(self, context: Context, before: Filtered, seen: Seen, hidden: Collection[str] = ()) -> Filtered:
        """One exact step onward from the scheme's own beliefs, with some of the new evidence withheld."""
        problem, kind = step_problem(context, seen), 0 if context.first else 1
        log_total, answers, message = Slices(problem).solve(kind, context.step, before.message, hidden=hidden)
        context.record(LOG_TOTAL, log_total)
        marginals, lasting = answers["marginals"], None
        if context.steps > 1 and any(node.once for node in problem.blueprint.of_kind(*DISCRETE)):
            slices = Slices(problem, lasting=True)
            _, answers, lasting = slices.solve(kind, context.step, before.lasting, hidden=hidden)
            marginals = answers["marginals"] | marginals
        return Filtered(marginals, message, lasting)

    def approximate_step(self, context: Context, before: Filtered, seen: Seen) -> Filtered:
        evidence = (*before.evidence, seen)
        problem = problem_so_far(context, evidence)
        solved, carried = context.method.advance(problem, context.step, before.carried, self.families(context))
        if "converged" in solved.diagnostics:
            context.record("settled", solved.diagnostics["converged"])
        marginals = {name: at(series, context.step) for name, series in solved.marginals.items()}
        message, lasting = (
            outer([marginals[name] for name, _ in Slices(problem, lasting=keeps_once).interface(0)])
            for keeps_once in (False, True)
        )
        return Filtered(marginals, message, lasting, evidence, carried, solved)

    def withheld(self, context: Context, before: Filtered, seen: Seen, hidden: Collection[str]) -> dict[str, Array]:
        return self.exact_step(replace(context, records={}), before, seen, hidden).marginals

    def observe(self, context: Context, state: Any, seen: Seen) -> Any:
        if not context.closing:
            return state
        if context.scheme.is_exact and context.steps > 1:
            after = self.exact_step(context, state, seen)
            after = for_each_agent(after, context.agents)  # so that every step hands on the same shapes
            context.record(MESSAGE, after.message)
        else:
            after = self.approximate_step(context, state, seen)

        for name, marginal in after.marginals.items():
            context.record(f"p_{name}", or_nan(marginal))
            if name in seen and context.wants(f"anticipated_{name}"):
                context.record(f"anticipated_{name}", self.withheld(context, state, seen, {name})[name])
        is_wanted = any(context.wants(f"predicted_{name}") for name in after.marginals)
        if is_wanted or set(context.regressors) & set(self.regressors(context.beliefs)):
            self.record_prediction(context, state, seen)
        return after

    def record_prediction(self, context: Context, before: Filtered, seen: Seen) -> None:
        """The belief on the earlier steps and on this one's choices, and the surprise of what was then observed."""
        outcomes = {node.name for node in context.beliefs.of_kind("chance", "signal")} & seen.keys()
        expected, found = replace(context, records={}), replace(context, records={})
        for name, marginal in self.exact_step(expected, before, seen, outcomes).marginals.items():
            context.record(f"predicted_{name}", marginal)
            context.record(f"uncertainty_{name}", entropy(marginal))
        if SURPRISE in context.regressors:
            self.exact_step(found, before, seen)
            context.record(
                SURPRISE, expected.records[LOG_TOTAL] - found.records[LOG_TOTAL] - step_offset(context, seen)
            )

    def respond(self, context: Context, state: Any, decision: str) -> Array:
        options = len(context.states[decision])
        return np.full((options, 1), 1 / options)

    def report(self, context: Context, state: Any, policy: Policy) -> Array:
        marginals = state.marginals if context.closing else self.withheld(context, state, {}, ())
        return applied(policy, context, marginals)

    def learn(self, context: Context, state: Any) -> dict[str, Array]:
        before = context.constants["memory"]
        problem = evidence_problem(context, context.seen, context.inputs)
        smoothed = state.solved
        if smoothed is None:
            slices = Slices(problem, self.families(context))
            smoothed = slices.backward(context.by_step[MESSAGE], context.by_step[LOG_TOTAL].sum(0))
        after = dict(before)
        for key, learner in memories(problem.blueprint, context.values).items():
            if key in smoothed.families:
                after[key] = learner.updated(before[key], smoothed.families[key], smoothed.marginals[learner.node][-1])

        context.record("memory", after)
        if context.wants("smoothed"):
            context.record("smoothed", replace(smoothed, log_evidence=smoothed.log_evidence + problem.offset))
        context.by_step.update({f"smoothed_{name}": series for name, series in smoothed.marginals.items()})
        for key in (key for key in after if context.wants(f"memory_{key}")):
            context.by_step[f"memory_{key}"] = stack([*[before[key]] * (context.steps - 1), after[key]])
        return after

    def axes(self, beliefs: Blueprint) -> Mapping[str, Axes]:
        kinds = ("p", "predicted", "anticipated", "smoothed", "utility")
        by_state = {
            f"{kind}_{node.name}": [(node.name, node.states)] for kind in kinds for node in beliefs.of_kind(*DISCRETE)
        }
        return by_state | memory_axes(beliefs)

    def reported(self, beliefs: Blueprint) -> Sequence[str]:
        hidden = [node.name for node in beliefs.of_kind("chance") if node.name not in beliefs.watched]
        return [f"p_{name}" for name in hidden if beliefs.watched]

    def regressors(self, beliefs: Blueprint) -> Sequence[str]:
        return regressor_names(beliefs, with_outcomes=True)
