"""A problem as a textbook factor graph: a prior for each hidden variable, and the likelihoods of what is observed."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from graphs.core.arrays import Array, Numeric, at, namespace
from graphs.declare.blueprint import Blueprint, Scope, Variable
from graphs.inference.discrete.sum_product import outer
from graphs.inference.problem import Beliefs, Problem, collect, wanted_scopes

WITHOUT_EVIDENCE = "without_evidence"
"""The diagnostic of a scheme that gives no log evidence."""


class Factor(NamedTuple):
    """One factor of the joint distribution. A variable is a pair of a node's name and a step.

    Attributes:
        scope: The variables that it ranges over. In a prior, the last is the child of the others.
        values: One axis for each of them. A likelihood is all ones where nothing was observed.
        kind: `prior` for a hidden variable's table, or `likelihood` for what an observation says of its scope.
        node: The node whose table or observation it is.
    """

    scope: Scope
    values: Float[Array, "*scope"]
    kind: Literal["prior", "likelihood"]
    node: str


class Solution(NamedTuple):
    """What a scheme believes.

    Attributes:
        marginals: For every variable of the factors, a weight for each state.
        joints: The same for any of the factors' scopes. Where one is missing, its variables count as independent.
        log_evidence: Or the scheme's estimate of it. Active inference needs it, to score its policies.
        converged: Whether an iteration settled.
        iterations: How many it took.
    """

    marginals: Mapping[Variable, Array]
    joints: Mapping[Scope, Array] = {}
    log_evidence: Numeric | None = None
    converged: Array | bool | None = None
    iterations: Array | int | None = None


def parent_names(blueprint: Blueprint) -> set[str]:
    return {parent.name for _, _, rule in blueprint.rules("chance", "decision", "signal") for parent in rule.parents}


def summed_to(keep: Scope, *terms: tuple[Scope, Array]) -> Float[Array, "*keep case"]:
    """The product of arrays over these scopes, summed over all variables but some."""
    axes = list(dict.fromkeys(variable for scope, _ in terms for variable in scope))
    operands = [part for scope, values in terms for part in (values, [*map(axes.index, scope), ...])]
    return namespace([values for _, values in terms]).einsum(*operands, [*map(axes.index, keep), ...])


class FactorGraph:
    """The factors have the cases on a last axis. A childless node is an outcome, and is summed out."""

    def __init__(self, problem: Problem, families: tuple[str, ...]) -> None:
        self.problem, self.families = problem, families
        self.factors: list[Factor] = []
        self.outcomes: dict[Variable, tuple[Scope, Array]] = {}
        """Each one's table, given its evidence."""
        parents = parent_names(problem.blueprint)
        for family in problem.families():
            name, scope = family.node.name, family.scope
            if family.node.kind == "signal":
                self.factors.append(Factor(scope, problem.factor(family).values, "likelihood", name))
            elif name in parents or len(scope) == 1:
                self.factors.append(Factor(scope, at(problem.tables[family.key], family.step), "prior", name))
                if (mask := problem.mask(scope[-1])) is not None:
                    self.factors.append(Factor(scope[-1:], mask, "likelihood", name))
            else:
                table = problem.factor(family).values
                mass = table.sum(-2, keepdims=True)
                self.outcomes[scope[-1]] = scope, table / namespace(mass).where(mass > 0, mass, 1.0)
                self.factors.append(Factor(scope[:-1], mass[..., 0, :], "likelihood", name))

        # A joint that is asked for needs a factor to hold it.
        for family in wanted_scopes(problem, families):
            scope = self.hidden(family.scope)
            if len(scope) > 1 and not any(set(scope) <= set(factor.scope) for factor in self.factors):
                ones = np.ones((*problem.blueprint.shape(scope), 1))
                self.factors.append(Factor(scope, ones, "likelihood", family.node.name))

    def hidden(self, scope: Scope) -> Scope:
        """With each outcome's parents in its place."""
        parts = (self.outcomes[variable][0][:-1] if variable in self.outcomes else [variable] for variable in scope)
        return tuple(dict.fromkeys(variable for part in parts for variable in part))

    def beliefs(self, solution: Solution) -> Beliefs:
        """From a normalised solution with the cases on a last axis."""

        def about_hidden(scope: Scope) -> tuple[Scope, Array]:
            if len(scope) > 1 and scope in solution.joints:
                return scope, solution.joints[scope]
            covering = (pair for pair in solution.joints.items() if len(scope) > 1 and set(scope) <= set(pair[0]))
            return next(covering, None) or (scope, outer([solution.marginals[variable] for variable in scope]))

        def belief(scope: Scope) -> Float[Array, "*scope case"]:
            tables = [self.outcomes[variable] for variable in scope if variable in self.outcomes]
            held, joint = about_hidden(self.hidden(scope))
            return joint if held == scope else summed_to(scope, (held, joint), *tables)

        reported = {"converged": solution.converged, "iterations": solution.iterations}
        diagnostics = {name: value for name, value in reported.items() if value is not None}
        log_evidence = solution.log_evidence
        if log_evidence is None:
            log_evidence, diagnostics[WITHOUT_EVIDENCE] = np.zeros(1), np.ones(1, bool)
        return collect(self.problem, self.families, belief, log_evidence, **diagnostics)  # type: ignore[arg-type]
