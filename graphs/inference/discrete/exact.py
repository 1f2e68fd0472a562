"""Exact inference: elimination within a step, and the interface algorithm (Murphy 2002) across steps."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from graphs.core.arrays import Array, at, namespace, scan, to_numpy
from graphs.core.compiling import compiled
from graphs.core.limits import check_memory
from graphs.declare.nodes import DISCRETE
from graphs.inference.discrete import factor_graph
from graphs.inference.discrete.sum_product import Factor, Logarithms, Probabilities, Scale, plan_for, sum_product
from graphs.inference.problem import Beliefs, Problem
from graphs.inference.scheme import Scheme, with_case_axis, without_case_axis

SAFE_LOG_TOTAL = -500.0
"""A term lost to underflow is below e^-708, so against a total above this it is far below rounding."""
LONGEST_UNCOMPILED = 400

Answers = dict[str, dict[str, Array]]


@dataclass(frozen=True)
class Slices:
    """Solves one step at a time. Step 0 has a plan of its own; all later steps share the plan of step 1."""

    problem: Problem
    families: tuple[str, ...] = ()
    scale: Scale = Probabilities
    lasting: bool = False
    """Hand on every node that occurs once, so that each step has a belief about it."""

    def interface(self, kind: int) -> tuple:
        blueprint = self.problem.blueprint
        kept = [(name, 0) for name in blueprint.sizes if self.lasting and not blueprint.repeats(name)]
        return tuple(dict.fromkeys([*blueprint.interface(kind), *kept]))

    def factors(self, kind: int, step: Any, hidden: Collection[str] = ()) -> list[Factor]:
        problem, scale, factors = self.problem, self.scale, []
        for node, _, key, _, scope in problem.blueprint.slice(kind):
            if node.kind in DISCRETE:
                table = scale.lift(at(problem.tables[key], step))
                if node.name in problem.seen and node.name not in hidden:
                    mask = scale.lift(at(problem.seen[node.name], step))
                    # For one case the plan stays the same whatever is observed; for many, the table stays small.
                    if mask.shape[-1] > table.shape[-1]:
                        factors.append(Factor(scope[-1:], mask))
                    else:
                        table = scale.multiply(table, mask)
                factors.append(Factor(scope, table))
            elif key in problem.signals and node.name not in hidden:
                factors.append(Factor(scope, scale.lift_logs(at(problem.signals[key], step))))
            elif key in self.families:
                factors.append(self.flat(scope))
        return factors

    def flat(self, scope: tuple) -> Factor:
        return Factor(scope, self.scale.lift(np.ones((*self.problem.blueprint.shape(scope), 1))))

    def queries(self, kind: int) -> dict[tuple[str, str], tuple]:
        blueprint = self.problem.blueprint
        present = blueprint.slice(kind)
        if kind and self.lasting:
            present = present + [f for f in blueprint.slice(0) if not blueprint.repeats(f.node.name)]
        nodes = {("marginals", f.node.name): f.scope[-1:] for f in present if f.node.kind in DISCRETE}
        return nodes | {("families", f.key): f.scope for f in present if f.key in self.families}

    def solve(
        self,
        kind: int,
        step: Any,
        before: Array | None = None,
        after: Array | None = None,
        hidden: Collection[str] = (),
    ) -> tuple[Array, Answers, Any]:
        """A step's log total and beliefs, given the messages from the steps `before` and `after` it.

        Also gives the message to pass on: backward if one came from `after`, and otherwise forward.
        """
        scale = self.scale
        factors, queries = self.factors(kind, step, hidden), self.queries(kind)
        scopes, left_out = list(queries.values()), []
        if self.problem.steps > 1:
            onward = self.interface(kind)
            factors.append(self.flat(onward) if after is None else Factor(onward, after))
            scopes += [onward] if after is None else []
        if before is not None:
            left_out = [] if after is None else [len(factors)]
            factors.append(Factor(self.interface(0), before))
        mass, results = sum_product(factors, scopes, left_out, scale)
        answers: Answers = {"marginals": {}, "families": {}}
        for (group, name), result in zip(queries, scale.conditioned(results[: len(queries)], mass), strict=True):
            answers[group][name] = result
        message = scale.rescale(results[-1], results[-1].ndim - 1) if len(results) > len(queries) else None
        return scale.to_logs(mass), answers, message

    def forward(self) -> tuple[Array, Answers, Answers, Array]:
        """The log evidence, filtered beliefs at the first and the later steps, and each step's message."""
        handed_on = math.prod(self.problem.blueprint.shape(self.interface(0)))
        check_memory(
            2 * self.problem.steps * handed_on,
            f"Exact inference over {self.problem.steps:,} steps of {handed_on:,} joint states",
            "Use the method 'loopy' or 'particles'.",
        )
        log_first, first, message = self.solve(0, 0)
        xp = namespace(self.problem)
        message = xp.broadcast_to(message, (*message.shape[:-1], self.problem.cases))

        def advance(before: Array, step: Any) -> tuple[Array, Any]:
            log_total, answers, onward = self.solve(1, step, before)
            return onward, (log_total, answers, onward)

        _, (log_totals, later, messages) = scan(advance, message, range(1, self.problem.steps))
        return log_first + log_totals.sum(0), first, later, xp.concatenate([message[None], messages])

    def filtered(self) -> Beliefs:
        if self.problem.steps == 1:
            return self.smoothed()
        log_evidence, first, later, messages = self.forward()
        return replace(_joined(first, later, log_evidence), messages=messages)

    def smoothed(self) -> Beliefs:
        if self.problem.steps == 1:
            log_evidence, first, _ = self.solve(0, 0)
            return _joined(first, None, log_evidence)
        log_evidence, _, _, messages = self.forward()
        return self.backward(messages, log_evidence)

    def backward(self, messages: Array, log_evidence: Array) -> Beliefs:
        """Smoothed beliefs, from each step's forward message."""

        def retreat(after: Array, step: Any) -> tuple[Array, Answers]:
            _, answers, backward = self.solve(1, step, messages[step - 1], after)
            return backward, answers

        flat = self.scale.lift(namespace(messages).ones_like(messages[0]))
        after, later = scan(retreat, flat, range(self.problem.steps - 1, 0, -1))
        _, first, _ = self.solve(0, 0, after=after)
        return _joined(first, jax.tree.map(lambda series: series[::-1], later), log_evidence)


def _joined(first: Answers, later: Answers | None, log_evidence: Array) -> Beliefs:
    groups = {group: {name: joint[None] for name, joint in found.items()} for group, found in first.items()}
    for group, found in (later or {}).items():
        for name, series in found.items():
            if name in groups[group]:
                xp = namespace(series, groups[group][name])
                series = xp.concatenate([xp.broadcast_to(groups[group][name], (1, *series.shape[1:])), series])
            groups[group][name] = series
    return Beliefs(groups["marginals"], groups["families"], log_evidence)


@compiled(1, 2, 3)
def _compiled_in_logs(problem: Problem, direction: Any, families: tuple[str, ...], lasting: bool) -> Beliefs:
    return direction(Slices(problem, families, Logarithms, lasting))


@dataclass(frozen=True)
class Exact(Scheme):
    """All marginals and the evidence in one pass, in time linear in the steps."""

    name: ClassVar[str] = "exact"
    differentiable: ClassVar[bool] = True
    is_exact: ClassVar[bool] = True

    def infer(self, factors: Sequence[factor_graph.Factor]) -> factor_graph.Solution:
        variables = list(dict.fromkeys(variable for factor in factors for variable in factor.scope))
        scopes = list(dict.fromkeys(factor.scope for factor in factors if len(factor.scope) > 1))
        logs = [Factor(factor.scope, Logarithms.lift(factor.values)) for factor in with_case_axis(factors)]
        log_evidence, found = sum_product(logs, [*((variable,) for variable in variables), *scopes], scale=Logarithms)
        found = Logarithms.conditioned(found, log_evidence)
        marginals = dict(zip(variables, found, strict=False))
        joints = dict(zip(scopes, found[len(variables) :], strict=True))
        return without_case_axis(factor_graph.Solution(marginals, joints, log_evidence))

    def solve(self, problem: Problem, families: tuple[str, ...] = ()) -> Beliefs:
        return self._run(Slices.smoothed, Slices(problem, families))

    def filter(self, problem: Problem, families: tuple[str, ...] = ()) -> Beliefs:
        return self._run(Slices.filtered, Slices(problem, families, lasting=True))

    def cells(self, problem: Problem) -> int:
        slices = Slices(problem)
        if problem.steps == 1:
            return plan_for(slices.factors(0, 0), list(slices.queries(0).values())).cells
        return super().cells(problem) + problem.steps * math.prod(problem.blueprint.shape(slices.interface(0)))

    @staticmethod
    def _run(direction: Callable[[Slices], Beliefs], slices: Slices) -> Beliefs:
        problem = slices.problem
        if namespace(problem) is jnp:
            return direction(replace(slices, problem=jax.tree.map(jnp.asarray, problem)))
        if problem.steps > LONGEST_UNCOMPILED:
            beliefs = to_numpy(_compiled_in_logs(problem, direction, slices.families, slices.lasting))
            return replace(beliefs, messages=None)
        beliefs = direction(slices)
        if beliefs.log_evidence.min() > SAFE_LOG_TOTAL:
            return beliefs
        doubtful = np.broadcast_to(beliefs.log_evidence <= SAFE_LOG_TOTAL, problem.cases)
        again = direction(replace(slices, problem=problem.select(doubtful), scale=Logarithms))

        def merged(quick: Array, careful: Array) -> Array:
            both = np.array(np.broadcast_to(quick, (*quick.shape[:-1], problem.cases)))
            both[..., doubtful] = careful
            return both

        return jax.tree.map(merged, replace(beliefs, messages=None), replace(again, messages=None))
