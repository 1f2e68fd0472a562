"""The trial loop that all agents share: the world shows, the agent chooses, and at the end it learns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np

from graphs.agents.memory import Memory, for_each_agent
from graphs.agents.world import draw_node
from graphs.core.arrays import Array, draw, stack
from graphs.declare import tables
from graphs.declare.blueprint import Blueprint, Variable
from graphs.declare.parameters import Setting, Values


class Episode(NamedTuple):
    """One trial. `t` is the step at which the agent stands, and `tau` the step that a belief is about."""

    states: dict[str, Array]
    """(step, agent) state numbers for each node of the world; -1 where there is none."""
    beliefs: dict[str, Array]
    """(t, tau, state, agent) for each hidden node."""
    choices: dict[str, Array]
    """(move, option, agent): how probable each option of each decision was."""
    precision: Array
    """(t, agent)."""
    detail: dict[str, Any]
    """What else the way of choosing computes."""
    memory: dict[str, Array]
    """The counts after the trial."""
    measures: dict[str, Array]


class Options(NamedTuple):
    """The joint actions on offer at one move."""

    controls: dict[str, Array]
    """(action) option numbers for each decision."""
    probabilities: Array
    """(action, agent)."""


class Thinking(Protocol):
    """A mind during one trial. `seen` maps variables of the world to (agent) state numbers, -1 if unknown."""

    def perceive(self, step: int, seen: Mapping[Variable, Array]) -> Options | None: ...

    def finish(self, seen: Mapping[Variable, Array], learners: Mapping[str, Memory]) -> dict[str, Any]:
        """The episode's `beliefs`, `precision`, `detail` and `memory`."""


class Mind(Protocol):
    @property
    def methods(self) -> Mapping[str, Any]:
        """The schemes that it can run under, its own first."""

    def schemes(self, values: Values) -> Mapping[str, Any]: ...

    def check(self, beliefs: Blueprint, values: Values) -> None: ...

    def memories(self, beliefs: Blueprint, values: Values) -> dict[str, Memory]: ...

    def plans(self, beliefs: Blueprint) -> dict[str, Array]:
        """(plan, move) option numbers for each decision: every course that it might take."""

    def begin(
        self,
        beliefs: Blueprint,
        scheme: Any,
        values: Values,
        memory: dict[str, Array],
        agents: int,
        gaps: frozenset[str],
    ) -> Thinking: ...


@dataclass(frozen=True, eq=False)
class Intervention:
    """From the trial after the `after`-th that counts, parameters take the values in `changes`, for good.

    `counting` names the measure by which a trial counts; without it every trial does. A change may be a function
    of the parameters as they were. `when` switches the intervention on an option.
    """

    changes: Mapping[str, Setting]
    after: Setting
    counting: str | None = None
    when: Setting = True


class Setup(NamedTuple):
    """An agent without its values. Equal setups share one compilation."""

    world: Blueprint
    beliefs: Blueprint
    mind: Mind
    interventions: tuple[Intervention, ...]
    measures: Callable[[Episode], dict[str, Array]] | None


@jax.tree_util.register_static
class Gaps(frozenset[str]):
    """The outcomes that are sometimes missing from a record."""


def draws(world: Blueprint) -> int:
    """A trial takes, for each step, one uniform number a node of the world and then one for the action."""
    return (world.steps or 1) * (len(world.nodes) + 1)


def run_trial(world: Blueprint, thinking: Thinking, values: Values, given: Mapping[str, Array], uniforms: Array) -> Any:
    """The world's states and each move's options. Without `uniforms` nothing is sampled: all is as given."""
    steps, number = world.steps or 1, {name: index for index, name in enumerate(world.nodes)}
    inputs = tables.default_inputs(world, steps) | dict(given)
    decisions = [node.name for node in world.of_kind("decision")]
    caused = {name for decision in decisions for name in nx.descendants(world.within_step, decision)}
    states: dict[Variable, Array] = {}
    offers: list[Options] = []
    uniforms = None if uniforms is None else uniforms.reshape(steps, len(number) + 1, -1)

    def settle(name: str, step: int, sampled: Array) -> None:
        fixed = given[name][step] if name in given else jnp.full(1, -1)
        states[name, step] = fixed if sampled is None else jnp.where(fixed >= 0, fixed, sampled)

    def unfold(step: int, after_the_move: bool) -> None:
        for family in world.slice(step):
            if family.node.kind == "chance" and (family.node.name in caused) == after_the_move:
                own = None if uniforms is None else uniforms[step, number[family.node.name]]
                settle(
                    family.node.name,
                    step,
                    own if own is None else draw_node(world, family, values, inputs, states, own),
                )

    for step in range(steps):
        unfold(step, after_the_move=False)
        options = thinking.perceive(step, states)
        offers += [options] if options else []
        action = draw(options.probabilities, uniforms[step, -1]) if options and uniforms is not None else None
        for name in decisions:
            settle(
                name, step, None if options is None or action is None else jnp.asarray(options.controls[name])[action]
            )
        unfold(step, after_the_move=True)
    return states, offers


def act(
    setup: Setup,
    scheme: Any,
    values: Values,
    given: Mapping[str, Array],
    resets: Array,
    uniforms: Array = None,
    gaps: Gaps = Gaps(),  # noqa: B008  (immutable)
) -> Episode:
    """Run trials for a batch of agents under JAX; every array of the result gains a first axis for the trial.

    `given` holds (trial, step, agent) state numbers for nodes and (trial, ..., agent) values for parameters.
    `resets` is (trial, agent), and `uniforms` is (trial, draw, agent).
    """
    world, agents = setup.world, resets.shape[1]
    learners = setup.mind.memories(setup.beliefs, values)
    initial = {key: for_each_agent(learner.initial, agents) for key, learner in learners.items()}
    interventions = [intervention for intervention in setup.interventions if values.option(intervention.when)]

    def trial(carried: Any, inputs: Any) -> tuple[Any, Episode]:
        (memory, tallies), (series, reset, noise) = carried, inputs
        memory = {key: jnp.where(reset, initial[key], counts) for key, counts in memory.items()}
        now = values.vary(**{name: value for name, value in series.items() if name not in world.nodes})
        active = [tally >= now(intervention.after) for tally, intervention in zip(tallies, interventions, strict=True)]
        for started, intervention in zip(active, interventions, strict=True):
            changes = intervention.changes.items()
            now = now.vary(**{n: jnp.where(started, now(new), now(lambda p, n=n: getattr(p, n))) for n, new in changes})
        thinking = setup.mind.begin(setup.beliefs, scheme, now, memory, agents, gaps)
        states, offers = run_trial(world, thinking, now, series, noise)
        result = thinking.finish(states, {key: replace(learner, values=now) for key, learner in learners.items()})
        by_node = {
            name: stack([states[world.variable(name, s)] for s in range(world.steps or 1)]) for name in world.sizes
        }
        choices = {
            node.name: stack([np.eye(len(node.states))[:, o.controls[node.name]] @ o.probabilities for o in offers])
            for node in world.of_kind("decision")
        }
        episode = Episode(by_node, choices=choices, measures={}, **result)
        measures = (setup.measures(episode) if setup.measures else {}) | (
            {"intervened": jnp.any(stack(active), 0)} if active else {}
        )
        tallies = [t + (measures[i.counting] if i.counting else 1) for t, i in zip(tallies, interventions, strict=True)]
        episode = jax.tree.map(lambda array: for_each_agent(array, agents), episode._replace(measures=measures))
        return (episode.memory, tallies), episode

    return jax.lax.scan(trial, (initial, [jnp.zeros(agents) for _ in interventions]), (dict(given), resets, uniforms))[
        1
    ]
