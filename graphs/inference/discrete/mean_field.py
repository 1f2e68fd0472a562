"""Mean-field variational inference by coordinate ascent. Its log evidence is the lower bound."""

from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar

from jaxtyping import Float

from graphs.core.arrays import Array, at, log, namespace, normalise, settle, softmax, sum_of
from graphs.declare.blueprint import Variable
from graphs.inference.discrete.sum_product import Factor, expect, outer
from graphs.inference.problem import Beliefs, Problem, check_iterations, collect
from graphs.inference.scheme import Scheme

LOG_OF_ZERO = -750.0
"""Below the log of any float64, and finite so that it can be averaged."""


@dataclass(frozen=True)
class MeanField(Scheme):
    """Nodes with no evidence on or below them sum out exactly, so they are predicted and do not affect the rest."""

    name: ClassVar[str] = "mean-field"
    differentiable: ClassVar[bool] = True
    iterations: int = 200
    tolerance: float = 1e-9

    def __post_init__(self) -> None:
        check_iterations(self.iterations, self.tolerance)

    def solve(self, problem: Problem, families: tuple[str, ...] = ()) -> Beliefs:
        xp, informed = namespace(problem), problem.informed()
        conditionals: dict[Variable, Factor] = {}
        log_factors: list[Factor] = []
        touching: dict[Variable, list[Factor]] = defaultdict(list)
        for family in problem.families():
            if family.node.kind == "signal":
                logs = xp.maximum(at(problem.signals[family.key], family.step), LOG_OF_ZERO)
            else:
                conditionals[family.scope[-1]] = problem.factor(family)
                logs = log(at(problem.tables[family.key], family.step), LOG_OF_ZERO) * informed[family.scope[-1]]
            log_factors.append(Factor(family.scope, logs))
            for variable in family.scope:
                touching[variable].append(log_factors[-1])

        def predicted(variable: Variable, beliefs: dict[Variable, Array]) -> Float[Array, "state case"]:
            return normalise(expect(conditionals[variable], beliefs, [variable]))

        def log_mask(variable: Variable) -> Float[Array, " state #case"] | float:
            return 0.0 if (mask := problem.mask(variable)) is None else log(mask)

        def sweep(old: list[Array]) -> list[Array]:
            beliefs = dict(zip(conditionals, old, strict=True))
            for variable in conditionals:
                expected_log = sum_of(expect(factor, beliefs, [variable]) for factor in touching[variable])
                updated = softmax(expected_log + log_mask(variable))
                beliefs[variable] = xp.where(informed[variable], updated, predicted(variable, beliefs))
            return list(beliefs.values())

        start: dict[Variable, Array] = {}
        for variable in conditionals:
            logs = log(predicted(variable, start), LOG_OF_ZERO) + log_mask(variable)
            start[variable] = softmax(logs) * xp.ones(problem.cases)
        fixed_point, converged, iterations = settle(sweep, list(start.values()), self.tolerance, self.iterations)
        beliefs = dict(zip(conditionals, fixed_point, strict=True))
        entropy = sum_of(-(q * log(q, at_zero=0.0)).sum(0) * informed[variable] for variable, q in beliefs.items())
        masks = {variable: mask for variable in beliefs if (mask := problem.mask(variable)) is not None}
        soft = sum_of((beliefs[variable] * log(mask, at_zero=0.0)).sum(0) for variable, mask in masks.items())
        bound = entropy + soft + sum_of(expect(factor, beliefs) for factor in log_factors)
        return collect(
            problem,
            families,
            lambda scope: outer([beliefs[variable] for variable in scope]),
            bound,
            converged=converged,
            iterations=iterations,
        )
