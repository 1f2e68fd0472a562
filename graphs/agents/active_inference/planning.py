"""One trial of active inference: score the policies, update the precision, offer actions, and learn.

As in SPM, F and G are negative free energies: larger is better. Arrays end in (policy, agent).
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from graphs.agents.active_inference.observation_model import ObservationModel
from graphs.agents.active_inference.perception import Perception, control_index
from graphs.agents.memory import Memory, present_tables, widened
from graphs.agents.protocol import Context, Seen
from graphs.core.arrays import Array, dot, log, one_hot, softmax, stack, sum_of, total
from graphs.core.compiling import stored
from graphs.declare.blueprint import Variable
from graphs.declare.learning import Counts
from graphs.inference.discrete.message_passing import FLOOR, floored_log
from graphs.inference.discrete.sum_product import Factor, expect, flat_outer, outer
from graphs.inference.problem import at

HABITS = "(habits)"
PRECISION_UPDATES = 16
LEAST_CONDITIONED_ON = 1e-150
"""Below this, the square of a probability underflows in a derivative."""


class Policies(NamedTuple):
    """The mind's settings at this trial's parameters."""

    plans: dict[str, Int[np.ndarray, "policy move"]]
    prior: Float[Array, "policy agent"]
    precision: Float[Array, " agent"]
    action_precision: Float[Array, " agent"]
    occam_window: Float[Array, " agent"]


def novelty(counts: Array) -> Array:
    """What one more observation of each cell would teach; the states are on the axis before the agents."""
    return (1 / (counts + FLOOR) - 1 / (counts + FLOOR).sum(-2, keepdims=True)) / 2


class Planner:
    def __init__(self, context: Context, policies: Policies, memory: dict[str, Array]) -> None:
        beliefs, gaps, scheme, agents = context.beliefs, context.gaps, context.scheme, context.agents
        if ("observations", gaps) not in beliefs.cache:
            beliefs.cache["observations", gaps] = ObservationModel(beliefs, gaps)
        self.observations: ObservationModel = beliefs.cache["observations", gaps]
        self.policies, self.memory, self.plans = policies, memory, policies.plans
        self.blueprint, self.steps = widened(beliefs), context.steps
        self.numbers = present_tables(self.blueprint, context.values, context.inputs, memory)
        self.counts = {
            key: memory[key]
            for key, _, rule in self.blueprint.rules("chance")
            if key in memory and isinstance(rule.learning, Counts)
        }
        self.perception = Perception(
            self.blueprint, self.observations, self.plans, scheme, self.numbers, self.counts, agents
        )
        self.likelihoods = self.observations.likelihoods(self.numbers)
        self.joint = self.observations.joint(self.likelihoods)
        self.negative_ambiguity = self.observations.negative_ambiguity(self.joint)
        self.prior, self.expected_rate = policies.prior, 1 / policies.precision
        self.rate = jnp.broadcast_to(self.expected_rate, (agents,))
        self.live = jnp.ones((self.perception.policies, agents), bool)
        self.beliefs: dict[Variable, Array] = {}
        self.history: list[dict[str, Any]] = []
        self.actions: list[Int[np.ndarray, "action decision"]] = []
        self.action_probabilities: list[Float[Array, "action agent"]] = []
        self.seen: Seen = {}

    def perceive(self, step: int, seen: Seen) -> None:
        if step:
            logs = log(self.history[-1]["policy_posterior"])
            self.live = self.live & (logs - logs.max(0) > -self.policies.occam_window)
        masks = {name: one_hot(seen[name], self.observations.sizes[name]) for name in self.observations.outcomes}
        self.beliefs, energy = self.perception.update(self.observations.block(self.likelihoods, masks), self.live)
        energy = jnp.where(self.live, energy, 0.0)
        expected = jnp.where(self.live & (len(self.live) > 1), self.expected_free_energy(step), 0.0)
        (self.rate, (prior, posterior)), (posteriors, precisions) = self.update_precision(energy, expected)
        self.history.append(
            {
                "free_energy": energy,
                "expected_free_energy": expected,
                "policy_posterior": posterior,
                "policy_prediction": prior,
                "policy_updates": posteriors,
                "precision_updates": precisions,
                "precision": 1 / self.rate,
                "beliefs": {
                    name: stored(
                        jnp.stack([total(self.beliefs[name, tau] * posterior, 1) for tau in range(self.steps)])
                    )
                    for name in self.observations.factors
                },
            }
        )
        if step < self.steps - 1:
            self.offer_actions(step, posterior)

    def log_preference(self, outcome: str, step: int) -> Array:
        own = [key for key, _, rule in self.blueprint.rules("utility") if outcome in (p.name for p in rule.parents)]
        return floored_log(
            softmax(sum((at(self.numbers[key], step) for key in own), jnp.zeros((self.observations.sizes[outcome], 1))))
        )

    def expected_free_energy(self, now: int) -> Array:
        """Summed from the present step on, the step already observed included."""
        observations = self.observations
        expected: Array = np.zeros(())

        def averaged(table: Factor, beliefs: Mapping[Any, Array]) -> Array:
            """(state, policy, agent) from a (parents..., state, agent) table."""
            return expect(Factor((*table.scope, None), table.values[..., None, :]), beliefs, keep=[None])

        for family in self.blueprint.slice(0):
            if family.rule is family.node.first and family.key in self.counts:
                expected = expected + expect(
                    Factor(family.scope, novelty(self.counts[family.key])[..., None, :]), self.beliefs
                )
        for step in range(now, self.steps):
            beliefs = {name: self.beliefs[name, step] for name in observations.factors}
            expected = expected + observations.information_gain(
                self.joint, self.negative_ambiguity, list(beliefs.values())
            )
            for name, likelihood in self.likelihoods.items():
                worth = self.log_preference(name, step)[:, None]
                if name in self.counts and name not in observations.rigid:
                    counts = self.counts[name]
                    worth = worth + averaged(
                        Factor(likelihood.scope, jnp.where(counts > 0, novelty(counts), 0.0)), beliefs
                    )
                expected = expected + dot(averaged(likelihood, beliefs), worth, 0)
        return expected

    def update_precision(self, energy: Array, expected: Array) -> tuple[Any, Any]:
        """The last rate with its prior and posterior over policies; then each update's posterior and precision."""
        habit = jnp.where(self.live & (self.prior > 0), floored_log(self.prior), -jnp.inf)

        # The prior and the posterior stand side by side, so that one softmax gives both.
        bases = jnp.stack(jnp.broadcast_arrays(habit, habit + energy))

        def update(before: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Any]:
            both = softmax(bases + expected / before[0], 1)
            rate = before[0] - (before[0] - self.expected_rate + total((both[1] - both[0]) * expected, 0)) / 2
            return (rate, both), (both[1], 1 / rate)

        return jax.lax.scan(update, (self.rate, jnp.zeros_like(bases)), length=PRECISION_UPDATES)

    def offer_actions(self, step: int, posterior: Array) -> None:
        # Joint actions are listed with the first decision varying fastest, as SPM lists them.
        proposed = np.stack([plan[:, step] for plan in reversed(self.plans.values())], axis=1)
        actions, proposer = np.unique(proposed, axis=0, return_inverse=True)
        support = np.eye(len(actions))[:, proposer.ravel()] @ posterior
        sharpened = self.policies.action_precision * log(support, at_zero=0.0)
        self.actions.append(actions[:, ::-1])
        self.action_probabilities.append(softmax(jnp.where(support <= 0, -jnp.inf, sharpened)))

    def option_probabilities(self, step: int, decision: str) -> Float[Array, "option agent"]:
        """Given the decisions that this step has taken already, unless a lapse took one that no policy has."""
        options, probabilities = (
            dict(zip(self.plans, self.actions[step].T, strict=True)),
            self.action_probabilities[step],
        )
        for name in options:
            if name in self.seen and np.ptp(options[name]):
                agreeing = probabilities * (options[name][:, None] == self.seen[name])
                mass = total(agreeing, 0)
                is_possible = mass > LEAST_CONDITIONED_ON
                probabilities = jnp.where(is_possible, agreeing / jnp.where(is_possible, mass, 1.0), probabilities)
        picks = options[decision][:, None] == np.arange(self.blueprint.sizes[decision])
        return total(picks[:, :, None] * probabilities[:, None], 0)

    def visits(self, key: str, seen: Seen) -> Array:
        """The expected number of times that each cell of a table was used."""
        averaged, found = self.history[-1]["beliefs"], jnp.zeros_like(self.memory[key])
        uses = [family for family in self.blueprint.unrolled(self.steps, "chance") if family.key == key]
        if (node := uses[0].node).observed:
            states = (flat_outer([averaged[name][f.step] for name, _ in f.scope[:-1]]) for f in uses)
            outcomes = (stored(1.0 * (np.arange(len(node.states))[:, None] == seen[node.name][f.step])) for f in uses)
            joint = sum_of(a[:, None] * b for a, b in zip(states, outcomes, strict=True))
            return stored(joint).reshape(found.shape)
        for _, rule, _, step, scope in uses:
            if step == 0:
                found = found + outer([averaged[name][0] for name, _ in scope])
            else:
                # SPM weighs a transition by the policy posterior at its own step, not by the final one.
                joint = (
                    outer([self.beliefs[v] for v in scope if v[0] not in self.plans])
                    * self.history[step]["policy_posterior"]
                )
                pointing = np.zeros((*found.shape[:-1], len(self.live), 1))
                for policy in range(len(self.live)):
                    pointing[(*control_index(self.blueprint, rule, self.plans, policy, step), ..., policy, 0)] = 1
                controls = [axis for axis, variable in enumerate(scope) if variable[0] in self.plans]
                found = found + total(jnp.expand_dims(joint, controls) * pointing, len(scope))
        return found

    def learned(self, seen: Seen, learners: Mapping[str, Memory]) -> dict[str, Array]:
        """The counts after the trial. `seen` has the step as its first axis."""
        last, memory = self.history[-1], {}
        for key, learner in learners.items():
            if key == HABITS:
                memory[key] = learner.updated(self.memory[key], last["policy_posterior"], last["policy_posterior"])
            else:
                belief = last["beliefs"].get(learner.node, [None])[-1]
                memory[key] = learner.updated(self.memory[key], self.visits(key, seen), belief)
        return memory

    def detail(self) -> dict[str, Any]:
        """Each step's record, with the step as the first axis."""
        by_policy = {
            name: jnp.stack([self.beliefs[name, tau] for tau in range(self.steps)])
            for name in self.observations.factors
        }
        actions = [listed[..., None] for listed in self.actions]
        more = {"actions": actions, "action_probabilities": self.action_probabilities, "beliefs_by_policy": by_policy}
        return stack(self.history) | more
