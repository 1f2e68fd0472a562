"""KL control with inferred precision (Moutoussis et al. 2014), with the numbers of SPM12's `spm_MDP_game_KL`.

The scheme is optimistic: it favours the hidden states under which its goals look attainable, so its beliefs move
before any evidence arrives, and can move against the evidence.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import networkx as nx
import numpy as np
from jaxtyping import Float

from graphs.core.arrays import (
    LOG_OF_ZERO,
    Array,
    Numeric,
    log,
    namespace,
    normalise,
    product,
    repeat,
    softmax,
    sum_of,
    total,
)
from graphs.core.errors import ModelError
from graphs.declare.blueprint import Blueprint, Scope
from graphs.declare.parameters import Setting
from graphs.inference.discrete.contraction import Contraction
from graphs.inference.discrete.sum_product import Factor, outer
from graphs.inference.problem import Beliefs, Problem, check_iterations, collect
from graphs.inference.scheme import Scheme

MOST_CELLS = 2**20
TOLERANCE = 1e-3
"""The scheme has converged if its last sweep moved no action's probability by more than this."""


class Choice(NamedTuple):
    """The approximate posterior at the moment of choice."""

    belief: Float[Array, "hidden case"]
    action: Float[Array, "action case"]
    precision: Float[Array, " case"]


def roles(blueprint: Blueprint) -> tuple[list[str], str, list[str]]:
    """The hidden nodes, the decision, and the observed nodes that the decision does not see."""
    decisions = blueprint.of_kind("decision")
    if blueprint.temporal or len(decisions) != 1 or blueprint.of_kind("signal") or not blueprint.of_kind("utility"):
        raise ModelError("KL control needs a discrete network of one step, with one decision and a utility.")
    decision, chance = decisions[0], blueprint.of_kind("chance")
    cues = {parent.name for parent in decision.rule.parents}
    outcomes = [node.name for node in chance if node.observed and node.name not in cues]
    for node in (node for node in chance if node.name not in outcomes):
        if nx.ancestors(blueprint.within_step, node.name) & {decision.name, *outcomes}:
            raise ModelError(
                f"In KL control, node '{node.name}' follows the decision or an outcome, so it must be observed."
            )
    if math.prod(blueprint.sizes.values()) > MOST_CELLS:
        raise ModelError(f"KL control works on the joint of all nodes, which may have at most {MOST_CELLS:,} states.")
    return [node.name for node in chance if node.name not in outcomes], decision.name, outcomes


class Round:
    """One decision, with arrays over (joint hidden state, action, joint outcome, case).

    `prior` is the belief before the choice, if a scheme has given it.
    """

    def __init__(self, problem: Problem, goals_follow_belief: bool, prior: Array | None = None) -> None:
        self.blueprint, self.xp = problem.blueprint, namespace(problem)
        self.hidden, self.decision, self.outcomes = roles(self.blueprint)
        self.scope = tuple((name, 0) for name in (*self.hidden, self.decision, *self.outcomes))
        self.shape = self.blueprint.shape(self.scope)
        families = self.blueprint.slice(0)
        tables = {
            family.node.name: Factor(family.scope, problem.tables[family.key][0])
            for family in families
            if family.node.kind != "input"
        }
        hidden_factors = (problem.factor(family) for family in families if family.node.name in self.hidden)
        self.prior = (
            normalise(product(map(self.spread, hidden_factors)) * self.ones())[:, 0, 0] if prior is None else prior
        )
        self.likelihood = product(self.spread(tables[name]) for name in self.outcomes) * self.ones()
        utility = sum_of(self.spread(tables[node.name]) for node in self.blueprint.of_kind("utility"))
        preference = self.xp.exp(utility - utility.max((1, 2), keepdims=True))
        weight = self.prior if goals_follow_belief else self.xp.ones_like(self.prior) / len(self.prior)
        log_weight = log(weight, LOG_OF_ZERO)[:, None, None]
        self.log_goals = log_weight + log(preference / preference.sum((1, 2), keepdims=True), LOG_OF_ZERO)
        self.value = total(self.likelihood * (self.log_goals - log(self.likelihood, at_zero=0.0)), 2)

    def ones(self) -> Float[Array, "hidden action outcome 1"]:
        cut = len(self.hidden)
        return np.ones((math.prod(self.shape[:cut]), self.shape[cut], math.prod(self.shape[cut + 1 :]), 1))

    def spread(self, factor: Factor) -> Float[Array, "hidden action outcome case"]:
        sizes = dict(zip(self.scope, self.shape, strict=True))
        (view,) = Contraction.of([factor.scope], self.scope, sizes).aligned([factor.values])
        return (view * np.ones((*self.shape, 1))).reshape(*self.ones().shape[:-1], -1)

    def marginal(self, joint: Float[Array, "hidden action outcome case"], scope: Scope) -> Float[Array, "*scope case"]:
        axes = [*range(len(self.scope)), ...]
        return self.xp.einsum(joint.reshape(*self.shape, -1), axes, [*map(self.scope.index, scope), ...])

    def deliberate(self, shape: Numeric, rate: Numeric, sweeps: int, optimism: float) -> Choice:
        """Update the belief, the probability of each action and the precision in turn."""

        def sweep(old: Choice) -> Choice:
            belief = softmax(log(self.prior) + optimism * old.precision * total(self.value * old.action, 1))
            action_value = total(self.value * belief[:, None], 0)

            def expected_precision(action: Array) -> Array:
                return shape / (rate - total(action * action_value, 0))

            action = softmax(expected_precision(old.action) * action_value)
            return Choice(belief, action, expected_precision(action))

        zeros = self.xp.zeros(np.broadcast_shapes(self.value.shape[-1:], np.shape(shape), np.shape(rate)))
        start = Choice(self.prior + zeros, zeros + np.zeros((self.value.shape[1], 1)), zeros)
        return repeat(sweep, start, sweeps)

    def allowed(self, masks: dict[str, Float[Array, " state #case"]]) -> Float[Array, "action outcome case"]:
        """The joint mask of the decision and the outcomes."""
        vectors = [
            masks.get(name, np.ones((self.blueprint.sizes[name], 1))) for name in (self.decision, *self.outcomes)
        ]
        joint = outer(vectors)
        return joint.reshape(len(joint), -1, joint.shape[-1])

    def reconsider(
        self,
        choice: tuple[Array, Array, Array],
        allowed: Float[Array, "action outcome case"],
        shape: Numeric,
        rate: Numeric,
        sweeps: int,
        optimism: float,
        inferred: Float[Array, "hidden case"] | None = None,
    ) -> tuple[Float[Array, "hidden case"], Float[Array, " case"]]:
        """The belief, unless another scheme has `inferred` it, and the precision after the outcome."""
        belief, action, precision = choice
        routes = self.likelihood * allowed
        likelihood = routes.sum((1, 2))
        goal = (routes * self.log_goals).sum((1, 2)) / self.xp.where(likelihood > 0, likelihood, 1.0)
        logs = log(belief) + log(likelihood, LOG_OF_ZERO) if inferred is None else log(inferred)

        def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            _, precision, weight = state
            after = softmax(logs + optimism * precision * weight * goal)
            return after, shape / (rate - weight * total(after * goal, 0)), self.xp.ones_like(weight)

        taken = total(action * allowed.max(1), 0) + 0 * precision + np.zeros(logs.shape[-1])
        # Adding zeros broadcasts the start to the shape that each sweep returns.
        start = (belief + 0 * taken, precision + 0 * taken, taken)
        belief, precision, _ = repeat(sweep, start, sweeps)
        return belief, precision


@dataclass(frozen=True)
class Optimistic(Scheme):
    """The belief at the choice or, once the decision and all outcomes are observed, after them.

    Precision has a gamma prior with this `shape` and `rate`. A setting that is None is the agent's own. The log
    evidence is the exact one.
    """

    name: ClassVar[str] = "optimistic"
    differentiable: ClassVar[bool] = True
    shape: Setting = None
    rate: Setting = None
    sweeps: int | None = None
    goals_follow_belief: bool | None = None

    def __post_init__(self) -> None:
        if self.sweeps is not None:
            check_iterations(self.sweeps, 0.0)

    def solve(self, problem: Problem, families: tuple[str, ...] = ()) -> Beliefs:
        assert self.shape is not None and self.rate is not None and self.sweeps is not None
        game = Round(problem, bool(self.goals_follow_belief))
        allowed = game.allowed({name: mask[0] for name, mask in problem.seen.items()})
        choice = game.deliberate(self.shape, self.rate, self.sweeps, 1.0)
        after, _ = game.reconsider(choice, allowed, self.shape, self.rate, self.sweeps, 1.0)
        weights = game.xp.where(allowed.sum((0, 1)) == 1, after, choice.belief)
        joint = weights[:, None, None] * game.likelihood * allowed * choice.action[:, None]
        joint = game.xp.where(allowed.sum((0, 1)) == 1, after[:, None, None] * allowed, joint / joint.sum((0, 1, 2)))
        exact = product(game.spread(problem.factor(family)) for family in problem.families()).sum((0, 1, 2))
        earlier = game.deliberate(self.shape, self.rate, max(self.sweeps - 1, 1), 1.0)
        settled = game.xp.abs(earlier.action - choice.action).max(0) <= TOLERANCE
        return collect(problem, families, lambda scope: game.marginal(joint, scope), log(exact), converged=settled)
