"""Importance sampling from the prior, weighted by the evidence (likelihood weighting)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from graphs.arrays import Array, draw, log, logsumexp, softmax
from graphs.declare.blueprint import Scope, Variable
from graphs.errors import ModelError, check_count
from graphs.inference.problem import MOST_SAMPLES, MOST_SEED, Beliefs, Problem, Scheme, at, collect
from graphs.inference.sum_product import MOST_CELLS


@dataclass(frozen=True)
class Importance(Scheme):
    """All cases share the random numbers, so a case's answer depends on the seed and its own evidence alone."""

    name: ClassVar[str] = "importance"
    traceable: ClassVar[bool] = False
    samples: int = 10_000
    seed: int = 0

    def __post_init__(self) -> None:
        check_count("samples", self.samples, MOST_SAMPLES)
        check_count("seed", self.seed, MOST_SEED, least=0)

    def cells(self, problem: Problem) -> int:
        needed = self.samples * (len(problem.families()) + 4 * max(problem.blueprint.sizes.values(), default=1))
        if needed > MOST_CELLS:
            raise ModelError(f"{self.samples:,} samples of this network need {needed / 2**27:.3g} GiB. Ask for fewer.")
        return needed

    def solve(self, problem: Problem, families: tuple[str, ...] = ()) -> Beliefs:
        blueprint, cases = problem.blueprint, np.arange(problem.cases)[:, None]
        rng = np.random.default_rng(self.seed)
        states: dict[Variable, Array] = {}
        log_weights = np.zeros((problem.cases, self.samples))

        def cell(scope: Scope) -> Array:
            """The flat index of each sample's states in a table over the scope."""
            index = np.zeros((1, 1), int)
            for variable in scope:
                index = index * blueprint.sizes[variable[0]] + states[variable]
            return index

        for family in problem.families():
            if family.node.kind == "signal":
                logs = at(problem.signals[family.key], family.step)
                log_weights += logs.reshape(-1, logs.shape[-1])[cell(family.scope), cases % logs.shape[-1]]
                continue
            table = problem.factor(family).values
            by_state = np.moveaxis(table, -2, 0).reshape(table.shape[-2], -1)
            allowed = by_state.take(cell(family.scope[:-1]) * table.shape[-1] + cases % table.shape[-1], axis=1)
            states[family.scope[-1]] = draw(allowed, rng.random(self.samples))
            if family.node.name in problem.seen:
                log_weights += log(allowed.sum(0))
        weights = softmax(log_weights, axis=1)

        def belief(scope: Scope) -> Array:
            shape = (*blueprint.shape(scope), problem.cases)
            index = np.broadcast_to(cell(scope) * problem.cases + cases, weights.shape)
            return np.bincount(index.ravel(), weights.ravel(), math.prod(shape)).reshape(shape)

        log_evidence = logsumexp(log_weights, 1) - math.log(self.samples)
        return collect(problem, families, belief, log_evidence, ess=1 / (weights**2).sum(1))
