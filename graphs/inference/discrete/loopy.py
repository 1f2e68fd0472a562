"""Loopy belief propagation, with the Bethe estimate of the evidence (Yedidia, Freeman and Weiss 2005)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from jaxtyping import Float, Int

from graphs.core.arrays import Array, Numeric, log, namespace, normalise, settle, softmax
from graphs.core.errors import ModelError
from graphs.declare.blueprint import Scope, Variable
from graphs.declare.parameters import Setting
from graphs.inference.discrete import sum_product
from graphs.inference.discrete.factor_graph import Factor, FactorGraph, Solution
from graphs.inference.discrete.sum_product import expect, outer
from graphs.inference.method import is_open
from graphs.inference.problem import Beliefs, Problem, check_iterations
from graphs.inference.scheme import Scheme, with_case_axis, without_case_axis

Messages = list[list[Float[Array, "state case"]]]
"""From each factor to each variable of its scope."""


class Inbox:
    """The product of the messages at each variable, in logs. Zeros are counted, so they can be divided out."""

    def __init__(self, factors: Sequence[Factor], messages: Messages) -> None:
        self.logs: dict[Variable, Float[Array, "state case"]] = {}
        self.zeros: dict[Variable, Int[Array, "state case"]] = {}
        for factor, sent in zip(factors, messages, strict=True):
            for variable, message in zip(factor.scope, sent, strict=True):
                self.add(variable, message)

    def add(self, variable: Variable, message: Float[Array, "state case"], sign: int = 1) -> None:
        self.logs[variable] = self.logs.get(variable, 0.0) + sign * log(message, at_zero=0.0)
        self.zeros[variable] = self.zeros.get(variable, 0) + sign * (message == 0)

    def belief(self, variable: Variable, more_logs: Numeric = 0.0) -> Float[Array, "state case"]:
        logs = self.logs[variable] + more_logs
        return softmax(namespace(logs).where(self.zeros[variable] > 0, -np.inf, logs))

    def put(self, factor: Factor, sent: list[Float[Array, "state case"]], sign: int = 1) -> None:
        for variable, message in zip(factor.scope, sent, strict=True):
            self.add(variable, message, sign)


@dataclass(frozen=True)
class Loopy(Scheme):
    """Exact on trees. `damping` is the share of each old message that is kept, which can calm oscillation."""

    name: ClassVar[str] = "loopy"
    differentiable: ClassVar[bool] = True
    iterations: int = 100
    tolerance: float = 1e-9
    damping: Setting = 0.0

    def __post_init__(self) -> None:
        check_iterations(self.iterations, self.tolerance)
        if not (is_open(self.damping) or 0 <= self.damping < 1):
            raise ModelError(f"damping must be at least 0 and below 1, not {self.damping}.")

    def infer(self, factors: Sequence[Factor]) -> Solution:
        return without_case_axis(self.propagate(with_case_axis(factors)))

    def solve(self, problem: Problem, families: tuple[str, ...] = ()) -> Beliefs:
        graph = FactorGraph(problem, families)
        return graph.beliefs(self.propagate(graph.factors))

    def echo(self, factor: Factor, variable: Variable) -> Numeric | None:
        """The share of a factor's message to a variable that comes back to it, if any does."""
        return None

    def incoming(self, inbox: Inbox, factor: Factor, sent: list[Array]) -> dict[Variable, Float[Array, "state case"]]:
        """Takes a factor's messages out of the inbox, which leaves the cavity distribution of each of its variables."""
        inbox.put(factor, sent, -1)
        cavities = {}
        for variable, message in zip(factor.scope, sent, strict=True):
            share = self.echo(factor, variable)
            cavities[variable] = inbox.belief(variable, 0.0 if share is None else share * log(message, at_zero=0.0))
        return cavities

    def propagate(self, factors: Sequence[Factor]) -> Solution:
        """On factors with the cases on a last axis."""
        arrays = [*(factor.values for factor in factors), *self.by_agent.values()]
        xp, cases = namespace(arrays), max(array.shape[-1] for array in arrays if array.ndim)
        start = [[xp.full((size, cases), 1 / size) for size in factor.values.shape[:-1]] for factor in factors]

        def sweep(old: Messages) -> Messages:
            messages, inbox = list(old), Inbox(factors, old)
            for index in [*reversed(range(len(factors))), *range(len(factors))]:
                factor = factors[index]
                table = sum_product.Factor(factor.scope, factor.values)
                incoming = self.incoming(inbox, factor, messages[index])
                messages[index] = [
                    self.damping * sent + (1 - self.damping) * normalise(expect(table, incoming, [variable]))
                    for variable, sent in zip(factor.scope, messages[index], strict=True)
                ]
                inbox.put(factor, messages[index])
            return messages

        messages, converged, iterations = settle(sweep, start, self.tolerance, self.iterations)
        inbox = Inbox(factors, messages)
        joints: dict[Scope, Array] = {}
        log_evidence = xp.zeros(cases)
        for factor, sent in zip(factors, messages, strict=True):
            incoming = outer(list(self.incoming(inbox, factor, sent).values()))
            inbox.put(factor, sent)
            axes = tuple(range(len(factor.scope)))
            mass = (factor.values * incoming).sum(axes)
            joint = factor.values * incoming / xp.where(mass > 0, mass, 1.0)
            joints.setdefault(factor.scope, joint)
            log_evidence = log_evidence + log(mass) - (joint * log(incoming, at_zero=0.0)).sum(axes)
        degrees = Counter(variable for factor in factors for variable in factor.scope)
        marginals = {variable: inbox.belief(variable) for variable in degrees}
        for variable, marginal in marginals.items():
            log_evidence = log_evidence + (degrees[variable] - 1) * (marginal * log(marginal, at_zero=0.0)).sum(0)
        return Solution(marginals, joints, log_evidence, converged, iterations)
