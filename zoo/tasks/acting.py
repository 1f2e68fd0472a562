"""Tasks in which an agent's choices change what it sees."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from graphs.agents import loop
from graphs.agents.active_inference.planning import HABITS
from graphs.agents.agent import Agent
from graphs.core.arrays import Array, normalise, one_hot
from graphs.declare.blueprint import Blueprint, Variable
from graphs.declare.parameters import Values
from graphs.inference.discrete.sum_product import Factor, expect
from graphs.inference.problem import at
from zoo.tasks.task import LAPSE, Columns, Role, Task, with_lapse


class Recorded(NamedTuple):
    """A column of data that holds one node at one step. `codes` maps what the column holds to the node's states."""

    column: str
    node: str
    step: int
    codes: Mapping[Any, Hashable]
    required: bool = True


@dataclass(frozen=True, eq=False)
class AgentTask(Task):
    """A row of data is one trial. The design sets nodes of the world at the first step, and parameters.

    Outcomes that follow from the choices need no column. Any other outcome that `recorded` leaves out gets an
    optional one, named by its node and step.
    """

    recorded: Sequence[Recorded] = ()
    chunk = 32

    @staticmethod
    def of(agent: Agent) -> AgentTask:
        """The task that a bare agent implies: every move is a response."""
        if "lapse" not in agent.parameters.declared:
            agent = agent.variant(lambda twin: twin.beliefs.parameter(lapse=LAPSE))
        world, plans = agent.world.blueprint, agent.mind.plans(agent.beliefs.blueprint)
        moves = [(name, step) for name, plan in plans.items() for step in range(plan.shape[1]) if np.ptp(plan[:, step])]
        return AgentTask(
            agent, [as_named(world, *move, required=True) for move in moves], method=next(iter(agent.mind.methods))
        )

    @cached_property
    def setup(self) -> loop.Setup:
        return self.declaration.setup

    @property
    def world(self) -> Blueprint:
        return self.setup.world

    @cached_property
    def outcomes(self) -> list[str]:
        return [node.name for node in self.setup.beliefs.of_kind("chance") if node.observed]

    @cached_property
    def support(self) -> dict[str, Array]:
        """What the world's tables allow. A default on its bound, such as a certain reward, hides some of that."""
        world = self.declaration.world
        inside = {
            name: 0.63 * value + 0.37 * np.mean(np.clip(bounds, value - 1, value + 1))
            for name, value in world.parameters.values.items()
            if isinstance(value, float) and value in (bounds := world.parameters[name].bounds)
        }
        nudged = world.with_values(**inside).tables
        return {key: 1.0 * (table + nudged[key] > 0) for key, table in world.tables.items()}

    def possible(self, known: Mapping[Variable, Array], records: int) -> dict[Variable, Array]:
        """Which (state, record) can hold for each variable of the world, given the numbers that are known."""
        plans = self.setup.mind.plans(self.setup.beliefs)
        fits = np.ones((len(next(iter(plans.values()))), records), bool)
        for (name, step), numbers in known.items():
            if name in plans:
                fits &= (plans[name][:, step, None] == numbers) | (numbers < 0)
        found: dict[Variable, Array] = {}
        for node, _, key, step, scope in self.world.unrolled(self.world.steps or 1, "chance", "decision"):
            size = len(node.states)
            if node.kind == "decision":
                allowed = np.eye(size)[:, plans[node.name][:, min(step, plans[node.name].shape[1] - 1)]] @ fits
            else:
                allowed = expect(Factor(scope, at(self.support[key], step)), found, scope[-1:])
            numbers = known.get(scope[-1], np.full(records, -1))
            found[scope[-1]] = np.where(numbers >= 0, one_hot(numbers, size), allowed > 0)
        return found

    @cached_property
    def columns(self) -> list[Recorded]:
        plans = self.setup.mind.plans(self.setup.beliefs)
        named = [own for own in self.recorded if own.node in self.world.nodes]
        chosen = {(own.node, own.step): plans[own.node][:, own.step] for own in named if own.node in plans}
        possible = self.possible(chosen, len(next(iter(plans.values()))))
        covered = {(own.node, own.step) for own in named}
        open_ = [
            v
            for v, allowed in possible.items()
            if v[0] in self.outcomes and v not in covered and allowed.sum(0).max() > 1
        ]
        return named + [as_named(self.world, *variable, required=False) for variable in open_]

    def numbers(self, recorded: Recorded) -> Array:
        """The state number of each code."""
        return np.array([self.world[recorded.node].states.index(state) for state in recorded.codes.values()])

    @cached_property
    def roles(self) -> tuple[Role, ...]:
        return tuple(
            Role(
                own.column,
                tuple(own.codes),
                None,
                self.world[own.node].kind == "decision",
                own.required,
                self.world[own.node].meaning,
            )
            for own in self.columns
        )

    @property
    def methods(self) -> Mapping[str, Any]:
        return {**self.setup.mind.methods, **self.settings}

    @cached_property
    def hidden(self) -> list[str]:
        return [node.name for node in self.setup.beliefs.of_kind("chance") if not node.observed]

    @cached_property
    def labels(self) -> Mapping[str, Sequence[Hashable]]:
        beliefs, mind = self.setup.beliefs, self.setup.mind
        labels: dict[str, Sequence[Hashable]] = {f"p_{name}": beliefs[name].states for name in self.hidden}
        labels |= {f"true_{node.name}": node.states for node in self.world.of_kind("chance")}
        labels |= {f"p_{role.name}": role.codes for role in self.roles if role.response}
        policies = mind.policy_names(beliefs) if hasattr(mind, "policy_names") else []
        return labels | {"habit": policies, "p_policy": policies}

    @property
    def reported(self) -> Sequence[str]:
        possible = self.possible({}, 1)
        unseen = [node.name for node in self.world.of_kind("chance") if not node.observed]
        truths = [f"true_{name}" for name in unseen if possible[name, 0].sum() > 1]
        choices = [f"p_{role.name}" for role in self.roles if role.response]
        return [
            *truths,
            *(f"p_{name}" for name in self.hidden if f"true_{name}" in truths or name not in unseen),
            *choices,
            "precision",
            "habit",
            "measures",
        ]

    @property
    def draws(self) -> int:
        return loop.draws(self.world)

    def describe(self, episodes: loop.Episode) -> Columns:
        """Beliefs at the end of each trial about its last step, and the probability of each response."""
        columns = {f"p_{name}": beliefs[:, -1, -1] for name, beliefs in episodes.beliefs.items()}
        for own in (own for own in self.columns if own.node in episodes.choices):
            columns[f"p_{own.column}"] = normalise(episodes.choices[own.node][:, own.step, self.numbers(own)], 1)
        if HABITS in episodes.memory:
            columns["habit"] = episodes.memory[HABITS]
        if "policy_posterior" in episodes.detail:
            columns["p_policy"] = episodes.detail["policy_posterior"][:, 0]
        return columns | {"precision": episodes.precision[:, -1], "measures": episodes.measures}

    def at_first_step(self, scheduled: Columns) -> Columns:
        later = np.arange(self.world.steps or 1)[:, None] > 0
        return {
            name: jnp.where(later, -1, column[:, None])
            for name, column in scheduled.items()
            if name in self.world.sizes
        }

    def coded(self, recorded: Recorded, states: Array) -> Array:
        codes = np.full(self.world.sizes[recorded.node], -1)
        codes[self.numbers(recorded)] = np.arange(len(recorded.codes))
        return jnp.asarray(codes)[states]

    def play(self, values: Values, scheme: Any, scheduled: Columns, uniforms: Array) -> Columns:
        given = {name: column for name, column in scheduled.items() if name in self.declaration.parameters.declared}
        episodes = loop.act(
            self.setup, scheme, values, given | self.at_first_step(scheduled), scheduled["reset"], uniforms
        )
        columns = {f"true_{name}": states[:, 0] for name, states in episodes.states.items()}
        columns |= {own.column: self.coded(own, episodes.states[own.node][:, own.step]) for own in self.columns}
        return columns | self.describe(episodes)

    def outcomes_if(self, choice: int, scheduled: Columns, uniforms: Array) -> Columns:
        """The recorded columns had the first response been this code on every trial, for rival rules to act on."""
        response, plans = (
            self.columns[[role.response for role in self.roles].index(True)],
            self.setup.mind.plans(self.setup.beliefs),
        )
        plan = np.argmax(plans[response.node][:, response.step] == self.numbers(response)[choice])
        moves = {name: np.resize(own[plan], self.world.steps or 1)[:, None] for name, own in plans.items()}
        idle: Any = SimpleNamespace(perceive=lambda step, seen: None)

        def trial(given: Columns, noise: Array) -> Columns:
            states, _ = loop.run_trial(self.world, idle, self.declaration.parameters.batch(), given | moves, noise)
            return {own.column: self.coded(own, states[own.node, own.step]) for own in self.columns}

        return jax.vmap(trial)(self.at_first_step(scheduled), uniforms)

    def prepare(self, data: Columns) -> Columns:
        shape, steps = data["reset"].shape, self.world.steps or 1
        known = {
            (own.node, own.step): np.append(self.numbers(own), -1)[data[own.column]].ravel()
            for own in self.columns
            if own.column in data
        }
        possible = self.possible(known, data["reset"].size)
        certain = {
            variable: np.where(allowed.sum(0) == 1, allowed.argmax(0), -1).reshape(shape)
            for variable, allowed in possible.items()
        }
        names = [*self.outcomes, *(node.name for node in self.world.of_kind("decision"))]
        given = {name: np.stack([certain[name, step] for step in range(steps)], axis=1) for name in names}
        gaps = loop.Gaps(name for name in self.outcomes if ((given[name] < 0).any(1) & data["present"]).any())
        return data | {"given": given, "gaps": gaps}

    def follow(self, values: Values, scheme: Any, data: Columns) -> tuple[Columns, Columns]:
        columns = self.describe(loop.act(self.setup, scheme, values, data["given"], data["reset"], None, data["gaps"]))
        lapse = values(lambda p: p.lapse)
        return {
            role.name: with_lapse(columns[f"p_{role.name}"], lapse) for role in self.roles if role.response
        }, columns


def as_named(world: Blueprint, node: str, step: int, required: bool) -> Recorded:
    return Recorded(
        f"{node}_{step}" if world.temporal else node, node, step, {s: s for s in world[node].states}, required
    )
