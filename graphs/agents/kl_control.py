"""A mind that plays rounds by KL control, and carries what it has learned from one to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float

from graphs.agents.memory import initial_memory, memories, memory_axes, present_tables, widened
from graphs.agents.protocol import Axes, Context, Mind, Seen, applied
from graphs.agents.regressors import record_for_trial, regressor_names
from graphs.core.arrays import Array, Numeric, normalise, one_hot, stack
from graphs.core.errors import ModelError
from graphs.declare.blueprint import Blueprint
from graphs.declare.nodes import Node, Rule, as_parents
from graphs.declare.parameters import Setting, Values
from graphs.inference.belief import Policy
from graphs.inference.discrete.optimistic import Choice, Optimistic, Round, roles
from graphs.inference.methods import network_schemes
from graphs.inference.problem import Problem
from graphs.inference.scheme import Scheme

HIDDEN = "(hidden)"


class Play(NamedTuple):
    """One round, as far as it has come."""

    memory: dict[str, Array]
    game: Round | None = None
    choice: Choice | None = None
    allowed: Array | None = None
    """With `belief` and `precision`, what the outcome left."""
    belief: Array | None = None
    precision: Array | None = None


def hidden_joint(scheme: Scheme, problem: Problem) -> Float[Array, "hidden case"]:
    """A scheme's belief about the joint state of the hidden nodes, asked for as the family of a further utility."""
    blueprint = problem.blueprint
    if HIDDEN not in blueprint.cache:
        query = Node(HIDDEN, "utility", Rule(parents=as_parents(roles(blueprint)[0])))
        blueprint.cache[HIDDEN] = Blueprint({**blueprint.nodes, HIDDEN: query})
    joint = scheme.solve(replace(problem, blueprint=blueprint.cache[HIDDEN]), (HIDDEN,)).families[HIDDEN]
    return normalise(joint.reshape(-1, joint.shape[-1]))


def by_node(game: Round, belief: Array) -> dict[str, Array]:
    """Each hidden node's marginal, from a belief about their joint state."""
    joint = belief[:, None, None] * game.ones() / game.ones()[0].size
    return {name: game.marginal(joint, ((name, 0),)) for name in game.hidden if not game.blueprint[name].observed}


def by_moment(game: Round, *beliefs: Array) -> dict[str, Array]:
    """As (moment, step, state, agent)."""
    return {
        name: marginals[:, None] for name, marginals in stack([by_node(game, belief) for belief in beliefs]).items()
    }


@dataclass(frozen=True, eq=False)
class KLControl(Mind):
    """Chooses the action whose predicted outcomes diverge least from its goals, a softmax of the utilities.

    Precision has a gamma prior with this `shape` and `rate`. Learning uses the exact posterior unless
    `carry_optimism` is set. Any other method than `optimistic` gives the beliefs, also for learning, and they lose
    their optimism. The last three settings are options.
    """

    shape: Setting = 8.0
    rate: Setting = 1.0
    sweeps: Setting = 16
    goals_follow_belief: Setting = True
    carry_optimism: Setting = False
    batched: ClassVar[bool] = True

    def batch_sizes(self, beliefs: Blueprint) -> tuple[int, int]:
        return 32, 32

    def methods(self, beliefs: Blueprint) -> Mapping[str, Any]:
        return {"optimistic": Optimistic} | network_schemes(beliefs)

    def schemes(self, values: Values) -> Mapping[str, Any]:
        shape, rate = (values(setting).item() for setting in (self.shape, self.rate))
        sweeps, goals_follow_belief = map(values.option, (self.sweeps, self.goals_follow_belief))
        return {"optimistic": Optimistic(shape, rate, sweeps, goals_follow_belief)}

    def check(self, beliefs: Blueprint, values: Values) -> None:
        roles(beliefs)

    def plans(self, beliefs: Blueprint) -> dict[str, np.ndarray]:
        decision = roles(beliefs)[1]
        return {decision: np.arange(beliefs.sizes[decision])[:, None]}

    def setting(self, context: Context, name: str) -> Setting:
        """The scheme's, if it has one, and else the mind's own."""
        chosen = getattr(context.scheme, name) if isinstance(context.scheme, Optimistic) else None
        return getattr(self, name) if chosen is None else chosen

    def iteration(self, context: Context) -> tuple[Numeric, Numeric, int, float]:
        shape, rate = (context.values(self.setting(context, name)) for name in ("shape", "rate"))
        optimism = float(isinstance(context.scheme, Optimistic))
        return shape, rate, context.values.option(self.setting(context, "sweeps")), optimism

    def start(self, context: Context) -> dict[str, Array]:
        return initial_memory(memories(widened(context.beliefs), context.values))

    def begin(self, context: Context, state: dict[str, Array]) -> Play:
        return Play(state)

    def observe(self, context: Context, state: Play, seen: Seen) -> Play:
        beliefs = widened(context.beliefs)
        masks = {name: one_hot(seen[name], size) for name, size in beliefs.sizes.items() if name in seen}
        if state.game is None:
            context.constants["tables"] = present_tables(
                beliefs, context.values, context.inputs, state.memory, context.xp
            )
        problem = Problem(beliefs, 1, context.constants["tables"], {name: mask[None] for name, mask in masks.items()})
        inferred = None if isinstance(context.scheme, Optimistic) else hidden_joint(context.method, problem)
        if state.game is None or state.choice is None:
            game = Round(problem, context.values.option(self.setting(context, "goals_follow_belief")), inferred)
            return Play(state.memory, game, game.deliberate(*self.iteration(context)))
        allowed = state.game.allowed(masks)
        belief, precision = state.game.reconsider(state.choice, allowed, *self.iteration(context), inferred)
        return state._replace(allowed=allowed, belief=belief, precision=precision)

    def respond(self, context: Context, state: Play, decision: str) -> Array:
        assert state.choice
        return state.choice.action

    def report(self, context: Context, state: Play, policy: Policy) -> Array:
        if state.game is None or state.belief is None:
            raise ModelError("An agent under KL control reports its belief only after the outcome.")
        return applied(policy, context, by_node(state.game, state.belief))

    def learn(self, context: Context, state: Play) -> dict[str, Array]:
        before, game, choice, allowed, after, precision = state
        assert game and choice and allowed is not None and after is not None
        routes = game.likelihood * allowed
        exact = normalise(game.prior * routes.sum((1, 2)))
        is_checked = isinstance(context.scheme, Optimistic) and not context.values.option(self.carry_optimism)
        kept = exact if is_checked else after
        joint = kept[:, None, None] * routes / context.xp.maximum(routes.sum((1, 2), keepdims=True), 1e-300)
        scopes = {family.key: family.scope for family in game.blueprint.slice(0)}
        memory = {
            key: learner.updated(
                before[key], game.marginal(joint, scopes[key])[None], game.marginal(joint, scopes[key][-1:])
            )
            for key, learner in memories(game.blueprint, context.values).items()
        }
        detail = {
            "prior": by_moment(game, game.prior),
            "exact": by_moment(game, exact),
            "carried": by_moment(game, kept),
        }
        beliefs, precisions = by_moment(game, choice.belief, after), stack([choice.precision, precision])
        context.records.update(beliefs=beliefs, precisions=precisions, detail=detail, memory=memory)
        for name, belief in beliefs.items():
            context.record(f"p_{name}", belief[-1, -1])
        record_for_trial(context, before)
        context.record("precision", precision)
        return memory

    def axes(self, beliefs: Blueprint) -> Mapping[str, Axes]:
        moment = ("moment", ("at the choice", "after the outcome"))
        axes: dict[str, Axes] = {"precision": [moment]}
        for node in beliefs.of_kind("chance"):
            about_state: Axes = [("about", None), (node.name, node.states)]
            axes[f"p_{node.name}"] = axes[f"predicted_{node.name}"] = about_state[1:]
            axes[f"belief_{node.name}"] = [moment, *about_state]
            axes |= {f"{kind}_{node.name}": [("step", None), *about_state] for kind in ("prior", "exact", "carried")}
        return axes | memory_axes(beliefs)

    def reported(self, beliefs: Blueprint) -> Sequence[str]:
        return [*(f"p_{node.name}" for node in beliefs.of_kind("chance") if not node.observed), "precision"]

    def regressors(self, beliefs: Blueprint) -> Sequence[str]:
        return regressor_names(beliefs, with_outcomes=False)
