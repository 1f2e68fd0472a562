"""KL control with inferred precision (Moutoussis et al. 2014), with the numbers of SPM12's `spm_MDP_game_KL`.

The scheme is optimistic: it favours the hidden states under which its goals look attainable, so its beliefs move
before any evidence arrives, and can move against the evidence.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import networkx as nx
import numpy as np

from graphs.core.arrays import LOG_OF_ZERO, Array, log, namespace, normalise, product, repeat, softmax, total
from graphs.core.errors import ModelError
from graphs.declare.blueprint import Blueprint, Scope
from graphs.inference.discrete.contraction import Contraction
from graphs.inference.discrete.sum_product import Factor, outer
from graphs.inference.problem import Beliefs, Problem, Scheme, check_iterations, collect

MOST_CELLS = 2**20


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
    """One decision, with arrays over (joint hidden state, action, joint outcome, case)."""

    def __init__(self, problem: Problem, goals_follow_belief: bool) -> None:
        self.blueprint, self.xp = problem.blueprint, namespace(problem)
        self.hidden, self.decision, self.outcomes = roles(self.blueprint)
        self.scope = tuple((name, 0) for name in (*self.hidden, self.decision, *self.outcomes))
        self.shape = self.blueprint.shape(self.scope)
        families = self.blueprint.slice(0)
        tables = {f.node.name: Factor(f.scope, problem.tables[f.key][0]) for f in families if f.node.kind != "input"}
        self.prior = normalise(
            product(self.spread(problem.factor(f)) for f in families if f.node.name in self.hidden) * self.ones()
        )[:, 0, 0]
        self.likelihood = product(self.spread(tables[name]) for name in self.outcomes) * self.ones()
        utility: Array = sum(self.spread(tables[node.name]) for node in self.blueprint.of_kind("utility"))
        wanted = self.xp.exp(utility - utility.max((1, 2), keepdims=True))
        weight = self.prior if goals_follow_belief else self.xp.ones_like(self.prior) / len(self.prior)
        self.log_goals = log(weight, LOG_OF_ZERO)[:, None, None] + log(
            wanted / wanted.sum((1, 2), keepdims=True), LOG_OF_ZERO
        )
        self.value = total(self.likelihood * (self.log_goals - log(self.likelihood, at_zero=0.0)), 2)

    def ones(self) -> Array:
        cut = len(self.hidden)
        return np.ones((math.prod(self.shape[:cut]), self.shape[cut], math.prod(self.shape[cut + 1 :]), 1))

    def spread(self, factor: Factor) -> Array:
        sizes = dict(zip(self.scope, self.shape, strict=True))
        (view,) = Contraction.of([factor.scope], self.scope, sizes).aligned([factor.values])
        return (view * np.ones((*self.shape, 1))).reshape(*self.ones().shape[:-1], -1)

    def marginal(self, joint: Array, scope: Scope) -> Array:
        """From a (hidden, action, outcome, case) joint."""
        axes = [*range(len(self.scope)), ...]
        return self.xp.einsum(joint.reshape(*self.shape, -1), axes, [*map(self.scope.index, scope), ...])

    def deliberate(self, shape: Array, rate: Array, sweeps: int, optimism: float) -> tuple[Array, Array, Array]:
        """The belief at the choice, the probability of each action, and the precision."""

        def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            _, action, precision = state
            belief = softmax(log(self.prior) + optimism * precision * total(self.value * action, 1))
            worth = total(self.value * belief[:, None], 0)
            action = softmax(shape / (rate - total(action * worth, 0)) * worth)
            return belief, action, shape / (rate - total(action * worth, 0))

        zeros = self.xp.zeros(np.broadcast_shapes(self.value.shape[-1:], np.shape(shape), np.shape(rate)))
        return repeat(sweep, (self.prior + zeros, zeros + np.zeros((self.value.shape[1], 1)), zeros), sweeps)

    def allowed(self, masks: dict[str, Array]) -> Array:
        """(action, outcome, case) from each node's (state, case) mask."""
        vectors = [
            masks.get(name, np.ones((self.blueprint.sizes[name], 1))) for name in (self.decision, *self.outcomes)
        ]
        joint = outer(vectors)
        return joint.reshape(len(joint), -1, joint.shape[-1])

    def reconsider(
        self,
        choice: tuple[Array, Array, Array],
        allowed: Array,
        shape: Array,
        rate: Array,
        sweeps: int,
        optimism: float,
    ) -> tuple[Array, Array]:
        """The belief and the precision after the outcome."""
        belief, action, precision = choice
        routes = self.likelihood * allowed
        likelihood = routes.sum((1, 2))
        goal = (routes * self.log_goals).sum((1, 2)) / self.xp.where(likelihood > 0, likelihood, 1.0)

        def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            _, precision, weight = state
            after = softmax(log(belief) + log(likelihood, LOG_OF_ZERO) + optimism * precision * weight * goal)
            return after, shape / (rate - weight * total(after * goal, 0)), self.xp.ones_like(weight)

        taken = total(action * allowed.max(1), 0) + 0 * precision
        return repeat(sweep, (belief + 0 * taken, precision + 0 * taken, taken), sweeps)[:2]


@dataclass(frozen=True)
class Optimistic(Scheme):
    """The belief at the choice or, once the decision and all outcomes are observed, after them.

    Precision has a gamma prior with this `shape` and `rate`. The log evidence is the exact one.
    """

    name: ClassVar[str] = "optimistic"
    shape: float = 8.0
    rate: float = 1.0
    sweeps: int = 16
    goals_follow_belief: bool = True

    def __post_init__(self) -> None:
        check_iterations(self.sweeps, 0.0)

    def solve(self, problem: Problem, families: tuple[str, ...] = ()) -> Beliefs:
        game = Round(problem, self.goals_follow_belief)
        allowed = game.allowed({name: mask[0] for name, mask in problem.seen.items()})
        choice = game.deliberate(self.shape, self.rate, self.sweeps, 1.0)
        after, _ = game.reconsider(choice, allowed, self.shape, self.rate, self.sweeps, 1.0)
        weights = game.xp.where(allowed.sum((0, 1)) == 1, after, choice[0])
        joint = weights[:, None, None] * game.likelihood * allowed * choice[1][:, None]
        joint = game.xp.where(allowed.sum((0, 1)) == 1, after[:, None, None] * allowed, joint / joint.sum((0, 1, 2)))
        exact = product(game.spread(problem.factor(family)) for family in problem.families()).sum((0, 1, 2))
        earlier = game.deliberate(self.shape, self.rate, max(self.sweeps - 1, 1), 1.0)
        settled = abs(earlier[1] - choice[1]).max(0) <= 1e-3
        return collect(problem, families, lambda scope: game.marginal(joint, scope), log(exact), converged=settled)
