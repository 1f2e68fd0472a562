"""Mean-field variational inference by coordinate ascent. Its log evidence is the lower bound."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar

from graphs.core.arrays import Array, log, namespace, normalise, settle, softmax
from graphs.declare.blueprint import Variable
from graphs.inference.discrete.sum_product import Factor, expect, outer
from graphs.inference.problem import Beliefs, Problem, Scheme, at, check_iterations, collect

LOG_OF_ZERO = -750.0
"""Below the log of any float64, and finite so that it can be averaged."""


@dataclass(frozen=True)
class MeanField(Scheme):
    """Nodes with no evidence on or below them sum out exactly, so they are predicted and do not pull on the rest."""

    name: ClassVar[str] = "mean-field"
    iterations: int = 200
    tolerance: float = 1e-9

    def __post_init__(self) -> None:
        check_iterations(self.iterations, self.tolerance)

    def solve(self, problem: Problem, families: tuple[str, ...] = ()) -> Beliefs:
        xp, informed = namespace(problem), problem.informed()
        own: dict[Variable, Factor] = {}
        terms: list[Factor] = []
        touching: dict[Variable, list[Factor]] = defaultdict(list)
        for family in problem.families():
            if family.node.kind == "signal":
                logs = xp.maximum(at(problem.signals[family.key], family.step), LOG_OF_ZERO)
            else:
                own[family.scope[-1]] = problem.factor(family)
                logs = log(at(problem.tables[family.key], family.step), LOG_OF_ZERO) * informed[family.scope[-1]]
            terms.append(Factor(family.scope, logs))
            for variable in family.scope:
                touching[variable].append(terms[-1])

        def predicted(variable: Variable, beliefs: dict[Variable, Array]) -> Array:
            return normalise(expect(own[variable], beliefs, [variable]))

        def allowed(variable: Variable) -> Array:
            return 0.0 if (mask := problem.mask(variable)) is None else log(mask)

        def sweep(old: list[Array]) -> list[Array]:
            beliefs = dict(zip(own, old, strict=True))
            for variable in own:
                pull = sum(expect(term, beliefs, [variable]) for term in touching[variable]) + allowed(variable)
                beliefs[variable] = xp.where(informed[variable], softmax(pull), predicted(variable, beliefs))
            return list(beliefs.values())

        start: dict[Variable, Array] = {}
        for variable in own:
            logs = log(predicted(variable, start), LOG_OF_ZERO) + allowed(variable)
            start[variable] = softmax(logs) * xp.ones(problem.cases)
        found, converged, iterations = settle(sweep, list(start.values()), self.tolerance, self.iterations)
        beliefs = dict(zip(own, found, strict=True))
        entropy = sum(-(q * log(q, at_zero=0.0)).sum(0) * informed[variable] for variable, q in beliefs.items())
        bound = entropy + sum(expect(term, beliefs) for term in terms)
        return collect(
            problem,
            families,
            lambda scope: outer([beliefs[variable] for variable in scope]),
            bound,
            converged=converged,
            iterations=iterations,
        )
