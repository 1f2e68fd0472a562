"""A way of inverting a network: the protocol that users implement, and on which the engines build."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from graphs.core.arrays import Array, namespace, to_numpy
from graphs.core.compiling import compiled
from graphs.core.errors import ModelError
from graphs.declare.blueprint import Scope, Variable
from graphs.declare.parameters import untraceable
from graphs.inference.discrete.factor_graph import Factor, FactorGraph, Solution
from graphs.inference.method import Method
from graphs.inference.problem import Beliefs, Problem, latest


@dataclass(frozen=True)
class Scheme(Method):
    """Subclass it as a frozen dataclass, with a `name` and a method `infer`.

    Its fields are its settings. Each is a value, a function of the model's parameters, or a `Parameter`, which the
    model then gains under the field's name. `infer` sees plain values.
    """

    suits_like: ClassVar[str | None] = "loopy"
    differentiable: ClassVar[bool] = False
    is_exact: ClassVar[bool] = False
    """Whether one step's belief is all that the next needs, so that an agent need not solve the past again."""

    def __init_subclass__(cls) -> None:
        if "infer" in vars(cls) and "solve" not in vars(cls) and cls.solve is not Scheme.solve:
            raise ModelError(
                f"{cls.__name__} must be a subclass of graphs.Scheme itself, or its `infer` would never be called. "
                "It can call another scheme's, as in graphs.Exact().infer(factors)."
            )

    def infer(self, factors: Sequence[Factor]) -> Solution | Mapping[Variable, Array]:
        """Beliefs from the factors of one case: a `Solution`, or only its marginals. Write it with `jax.numpy`."""
        raise ModelError(f"The scheme '{self.name}' has no method `infer`. Exact, Loopy and Circular have one.")

    def solve(self, problem: Problem, families: tuple[str, ...] = ()) -> Beliefs:
        """Beliefs given all the evidence, with the joint over the family of each rule that is named."""
        graph, settings = FactorGraph(problem, families), self.by_agent
        layout = tuple(factor._replace(values=None) for factor in graph.factors)  # type: ignore[arg-type]
        arguments = self.holding(**dict.fromkeys(settings)), layout, [own.values for own in graph.factors], settings
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments[2:]))
        solution = case_by_case(*arguments) if is_traced else to_numpy(_compiled(*arguments))
        return graph.beliefs(solution)

    def advance(
        self, problem: Problem, step: int, carried: Any = None, families: tuple[str, ...] = ()
    ) -> tuple[Beliefs, Any]:
        """Beliefs given the evidence up to a step, and whatever saves work at the next, which gets it as `carried`."""
        return self.solve(replace(problem, steps=step + 1), families), None

    def filter(self, problem: Problem, families: tuple[str, ...] = ()) -> Beliefs:
        """Beliefs at each step given the evidence up to it."""
        return latest(
            problem.blueprint, [self.advance(problem, step, None, families)[0] for step in range(problem.steps)]
        )

    def cells(self, problem: Problem) -> int:
        """Roughly the numbers held for each case, which sets how many cases are solved together."""
        blueprint = problem.blueprint
        first, later = (sum(math.prod(blueprint.shape(f.scope)) for f in blueprint.slice(step)) for step in (0, 1))
        return 4 * (first + (problem.steps - 1) * later)


def with_case_axis(factors: Sequence[Factor]) -> list[Factor]:
    return [factor._replace(values=jnp.asarray(factor.values, float)[..., None]) for factor in factors]


def without_case_axis(solution: Solution) -> Solution:
    return jax.tree.map(lambda array: array[..., 0], solution)


def checked(name: str, found: Any, factors: Sequence[Factor]) -> Solution:
    """A user's result with its weights normalised, or NaN if they are no weights."""
    if not isinstance(found, Solution | Mapping):
        raise ModelError(f"`infer` of '{name}' must give a graphs.Solution or a dict, not {type(found).__name__}.")
    solution = found if isinstance(found, Solution) else Solution(found)
    sizes = {variable: size for own in factors for variable, size in zip(own.scope, own.values.shape, strict=True)}
    for variable in (variable for variable in sizes if variable not in solution.marginals):
        raise ModelError(f"The scheme '{name}' gave no marginal for the variable {variable}.")

    def normalised(scope: Scope, weights: Any) -> Array:
        weights, shape = jnp.asarray(weights, float), tuple(map(sizes.get, scope))
        if weights.shape != shape:
            raise ModelError(f"The scheme '{name}' gave shape {weights.shape} for {scope}, whose shape is {shape}.")
        return weights / jnp.where(weights < 0, np.nan, weights).sum()

    if solution.log_evidence is not None and jnp.ndim(solution.log_evidence):
        raise ModelError(f"The log evidence of the scheme '{name}' must be one number.")
    return solution._replace(
        marginals={variable: normalised((variable,), solution.marginals[variable]) for variable in sizes},
        joints={scope: normalised(scope, joint) for scope, joint in solution.joints.items()},
    )


def case_by_case(scheme: Scheme, layout: Sequence[Factor], values: list[Array], settings: dict[str, Array]) -> Solution:
    def one_case(own_values: list[Array], own_settings: dict[str, Array]) -> Solution:
        factors = [factor._replace(values=own) for factor, own in zip(layout, own_values, strict=True)]
        return checked(scheme.name, scheme.holding(**own_settings).infer(factors), factors)

    cases = max(leaf.shape[-1] for leaf in jax.tree.leaves((values, settings)))
    batch = jax.tree.map(lambda leaf: namespace(leaf).broadcast_to(leaf, (*leaf.shape[:-1], cases)), (values, settings))
    try:
        return jax.vmap(one_case, -1, -1)(*batch)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise untraceable(f"the scheme '{scheme.name}'") from error


_compiled = compiled(0, 1)(case_by_case)
