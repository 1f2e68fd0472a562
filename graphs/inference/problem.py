"""What every engine takes and gives: tables and evidence as arrays, with the cases on the last axis."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from graphs.core.arrays import Array, at, namespace, one_hot, peak, stack
from graphs.core.errors import ModelError, check_count
from graphs.declare import tables as declared
from graphs.declare.blueprint import Blueprint, Family, Scope, Variable
from graphs.declare.nodes import DISCRETE
from graphs.declare.parameters import Values
from graphs.inference.discrete.sum_product import Factor

MOST_SAMPLES = 10_000_000
MOST_SEED = 2**32 - 1


def check_iterations(iterations: int, tolerance: float) -> None:
    check_count("The number of iterations", iterations, 1_000_000)
    if callable(tolerance) or not tolerance >= 0:
        raise ModelError(f"tolerance must not be negative or NaN, but is {tolerance}.")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    blueprint: Blueprint = field(metadata={"static": True})
    steps: int = field(metadata={"static": True})
    tables: dict[str, Array]
    """(step, parents..., state, case) for each chance and decision rule."""
    seen: dict[str, Array]
    """(step, state, case) for nodes with evidence: 1 for each state that it allows, or a likelihood that peaks at 1."""
    signals: dict[str, Array] = field(default_factory=dict)
    """(step, parents..., case) log likelihoods for signals with evidence, shifted to peak at 0."""
    offset: Array | float = 0.0
    """The total shift, which belongs to the log evidence."""
    counts: dict[str, Array] = field(default_factory=dict)
    """The Dirichlet counts behind learned tables."""

    @staticmethod
    def pose(
        blueprint: Blueprint, steps: int, tables: dict[str, Array], values: Values, evidence: Mapping[str, Array]
    ) -> Problem:
        """Evidence is (step, case): state numbers with -1 for unobserved, or readings with NaN."""
        seen, signals = {}, {}
        offset: Array | float = 0.0
        for name, series in evidence.items():
            if (node := blueprint.nodes.get(name)) is None:
                continue  # a parameter that changes by step
            if node.kind in DISCRETE:
                seen[name] = one_hot(series, len(node.states)).swapaxes(0, 1)
            elif node.kind == "signal":
                for rule in node.rules:
                    logs = declared.log_likelihood(blueprint, node, rule, values, evidence, series)
                    logs = logs if isinstance(logs, jax.core.Tracer) else np.asarray(logs)
                    shift = peak(logs, tuple(range(1, logs.ndim - 1)))
                    signals[node.key(rule)] = logs - shift
                    used = slice(1) if rule is node.first else slice(1 if node.first else 0, None)
                    offset = offset + shift[used].reshape(-1, logs.shape[-1]).sum(0)
        return Problem(blueprint, steps, tables, seen, signals, offset)

    @property
    def cases(self) -> int:
        groups = (self.tables, self.seen, self.signals)
        return max((array.shape[-1] for group in groups for array in group.values()), default=1)

    def select(self, cases: Any) -> Problem:
        def some(group: dict[str, Array]) -> dict[str, Array]:
            return {key: array if array.shape[-1] == 1 else array[..., cases] for key, array in group.items()}

        return Problem(self.blueprint, self.steps, some(self.tables), some(self.seen), some(self.signals))

    def families(self) -> list[Family]:
        """The unrolled discrete nodes and the signals that have evidence, parents first."""
        unrolled = self.blueprint.unrolled(self.steps, *DISCRETE, "signal")
        return [family for family in unrolled if family.node.kind != "signal" or family.key in self.signals]

    def mask(self, variable: Variable) -> Array | None:
        return at(self.seen[variable[0]], variable[1]) if variable[0] in self.seen else None

    def factor(self, family: Family) -> Factor:
        """A family's table, or a signal's likelihood, with the node's own evidence multiplied in."""
        if family.node.kind == "signal":
            logs = at(self.signals[family.key], family.step)
            return Factor(family.scope, namespace(logs).exp(logs))
        table, mask = at(self.tables[family.key], family.step), self.mask(family.scope[-1])
        return Factor(family.scope, table if mask is None else table * mask)

    def informed(self) -> dict[Variable, Array]:
        """For each variable and case, whether there is evidence on it or below it."""
        below: dict[Variable, Array] = defaultdict(lambda: np.zeros(1, bool))
        for family in reversed(self.families()):
            own = (family.node.name, family.step)
            if family.node.kind == "signal":
                logs = at(self.signals[family.key], family.step)
                below[own] = (logs != 0).reshape(-1, logs.shape[-1]).any(0)
            elif (mask := self.mask(own)) is not None:
                below[own] = below[own] | (mask < 1).any(0)
            for variable in family.scope:
                below[variable] = below[variable] | below[own]
        return below


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Beliefs:
    marginals: dict[str, Array]
    """(step, state, case) for each discrete node."""
    families: dict[str, Array]
    """(use, parents..., [state], case) for each rule that was asked for, at the steps that use it."""
    log_evidence: Array
    """(case), before the problem's offset."""
    diagnostics: dict[str, Array] = field(default_factory=dict)
    messages: Array | None = None
    """(step, interface..., case) from a filter that keeps the joint which each step hands to the next."""


def wanted_scopes(problem: Problem, keys: tuple[str, ...]) -> list[Family]:
    return [f for step in range(problem.steps) for f in problem.blueprint.slice(step) if f.key in keys]


def collect(
    problem: Problem, keys: tuple[str, ...], belief: Callable[[Scope], Array], log_evidence: Array, **diagnostics: Array
) -> Beliefs:
    """Arrange beliefs about the unrolled network by node and step."""
    blueprint = problem.blueprint
    marginals = {
        name: stack([belief(((name, step),)) for step in range(problem.steps if blueprint.repeats(name) else 1)])
        for name in blueprint.sizes
    }
    uses = defaultdict(list)
    for family in wanted_scopes(problem, keys):
        uses[family.key].append(belief(family.scope))
    return Beliefs(marginals, {key: stack(joints) for key, joints in uses.items()}, log_evidence, diagnostics)


def latest(blueprint: Blueprint, runs: list[Beliefs]) -> Beliefs:
    """Filtered beliefs from one run for each step, each made with the evidence up to that step."""
    marginals = stack(
        [{name: at(run.marginals[name], step) for name in run.marginals} for step, run in enumerate(runs)]
    )
    families = {}
    for key in runs[-1].families:
        node, rule = next(
            (node, rule) for own, node, rule in blueprint.rules(*DISCRETE, "signal", "utility") if own == key
        )
        steps = [step for step in range(len(runs)) if node.rule_at(step) is rule]
        families[key] = stack([at(runs[step].families[key], use) for use, step in enumerate(steps)])
    diagnostics = dict(runs[-1].diagnostics)
    if "converged" in diagnostics:
        by_step = stack([run.diagnostics["converged"] for run in runs])
        diagnostics["converged"] = namespace(by_step).all(by_step, axis=0)
    return Beliefs(marginals, families, runs[-1].log_evidence, diagnostics)
