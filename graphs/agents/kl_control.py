"""An agent that plays rounds by KL control, and carries what it has learned from one to the next."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from graphs.agents.loop import Options
from graphs.agents.memory import Memory, memories, present_tables, widened
from graphs.core.arrays import Array, normalise, one_hot, stack
from graphs.declare import tables
from graphs.declare.blueprint import Blueprint, Variable
from graphs.declare.parameters import Setting, Values
from graphs.inference.discrete.exact import Exact
from graphs.inference.discrete.optimistic import Optimistic, Round, roles
from graphs.inference.problem import Problem


@dataclass(frozen=True, eq=False)
class KLControl:
    """Chooses the action whose predicted outcomes diverge least from its goals, a softmax of the utilities.

    Precision has a gamma prior with this `shape` and `rate`. Under the method `exact` the beliefs lose their
    optimism. Learning uses the exact posterior unless `carry_optimism` is set. The last three settings are options.
    """

    shape: Setting = 8.0
    rate: Setting = 1.0
    sweeps: Setting = 16
    goals_follow_belief: Setting = True
    carry_optimism: Setting = False

    @property
    def methods(self) -> Mapping[str, Any]:
        return {"optimistic": Optimistic, "exact": Exact}

    def schemes(self, values: Values) -> Mapping[str, Any]:
        shape, rate = (values(setting).item() for setting in (self.shape, self.rate))
        return {
            "optimistic": Optimistic(shape, rate, values.option(self.sweeps), values.option(self.goals_follow_belief))
        }

    def check(self, beliefs: Blueprint, values: Values) -> None:
        roles(beliefs)

    def plans(self, beliefs: Blueprint) -> dict[str, Array]:
        decision = roles(beliefs)[1]
        return {decision: np.arange(beliefs.sizes[decision])[:, None]}

    def memories(self, beliefs: Blueprint, values: Values) -> dict[str, Memory]:
        return memories(widened(beliefs), values)

    def begin(
        self,
        beliefs: Blueprint,
        scheme: Any,
        values: Values,
        memory: dict[str, Array],
        agents: int,
        gaps: frozenset[str],
    ) -> Player:
        return Player(self, widened(beliefs), float(isinstance(scheme, Optimistic)), values, memory)


class Player:
    def __init__(
        self, mind: KLControl, beliefs: Blueprint, optimism: float, values: Values, memory: dict[str, Array]
    ) -> None:
        self.mind, self.beliefs, self.values, self.memory = mind, beliefs, values, memory
        self.settings = (values(mind.shape), values(mind.rate), values.option(mind.sweeps), optimism)

    def masks(self, seen: Mapping[Variable, Array]) -> dict[str, Array]:
        nodes = [
            node for node in self.beliefs.of_kind("chance", "decision") if node.observed or node.kind == "decision"
        ]
        return {node.name: one_hot(seen[node.name, 0], len(node.states)) for node in nodes if (node.name, 0) in seen}

    def perceive(self, step: int, seen: Mapping[Variable, Array]) -> Options:
        numbers = present_tables(self.beliefs, self.values, tables.default_inputs(self.beliefs, 1), self.memory)
        problem = Problem(self.beliefs, 1, numbers, {name: mask[None] for name, mask in self.masks(seen).items()})
        self.round = Round(problem, self.values.option(self.mind.goals_follow_belief))
        self.choice = self.round.deliberate(*self.settings)
        return Options({self.round.decision: np.arange(len(self.choice[1]))}, self.choice[1])

    def finish(self, seen: Mapping[Variable, Array], learners: Mapping[str, Memory]) -> dict[str, Any]:
        game, allowed = self.round, self.round.allowed(self.masks(seen))
        after, precision = game.reconsider(self.choice, allowed, *self.settings)
        routes = game.likelihood * allowed
        exact = normalise(game.prior * routes.sum((1, 2)))
        kept = after if self.values.option(self.mind.carry_optimism) else exact
        joint = kept[:, None, None] * routes / jnp.maximum(routes.sum((1, 2), keepdims=True), 1e-300)
        scopes = {family.key: family.scope for family in self.beliefs.slice(0)}
        memory = {
            key: learner.updated(
                self.memory[key], game.marginal(joint, scopes[key]), game.marginal(joint, scopes[key][-1:])
            )
            for key, learner in learners.items()
        }

        def by_node(*beliefs: Array) -> dict[str, Array]:
            joints = [belief[:, None, None] * game.ones() / game.ones()[0].size for belief in beliefs]
            hidden = [name for name in game.hidden if not self.beliefs[name].observed]
            return {name: stack([game.marginal(own, ((name, 0),))[None] for own in joints]) for name in hidden}

        return {
            "beliefs": by_node(self.choice[0], after),
            "precision": stack([self.choice[2], precision]),
            "detail": {"prior": by_node(game.prior), "exact": by_node(exact), "carried": by_node(kept)},
            "memory": memory,
        }
