"""One trial of active inference: perceive, score the policies, update the precision, and offer actions.

As in SPM, F and G are negative free energies: larger is better. Every step is the same computation on arrays of the
same shapes, so that one compiled step serves for any number of them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from graphs.agents.active_inference.expected_free_energy import ExpectedFreeEnergy
from graphs.agents.active_inference.observation_model import ObservationModel
from graphs.agents.active_inference.perception import (
    ByPolicy,
    Perceived,
    Question,
    pass_messages,
    smooth,
    under_policies,
)
from graphs.agents.active_inference.policies import Policies
from graphs.agents.active_inference.transitions import Controls, Transition
from graphs.agents.memory import present_tables, widened
from graphs.agents.protocol import Context
from graphs.agents.records import for_each_agent
from graphs.core.arrays import Array, at, choose, for_range, log, namespace, one_hot, softmax, total, with_step
from graphs.declare.learning import Counts
from graphs.inference.discrete.marginal import Marginal
from graphs.inference.discrete.message_passing import floored_log
from graphs.inference.discrete.sum_product import Factor, expect
from graphs.inference.scheme import Scheme

UPDATES = 16
"""Of the precision, at each step."""
LEAST_CONDITIONED_ON = 1e-150
"""Below this, the square of a probability underflows in a derivative."""

Outcomes = Mapping[str, Float[Array, " _outcome #agent"]]
"""The weight of each outcome: 1 for the one seen, a lower level's belief, or 0 for all if it is missing."""


class Settings(NamedTuple):
    """The mind's, at this trial's parameters."""

    policies: Policies
    prior: Float[Array, "policy agent"]
    precision: Float[Array, " agent"]
    action_precision: Float[Array, " agent"]
    occam_window: Float[Array, " agent"]
    neural: bool


class Trial(NamedTuple):
    """What an agent holds within a trial."""

    beliefs: ByPolicy
    averaged: dict[str, Float[Array, "tau _state agent"]]
    outcomes: dict[str, Float[Array, "tau _outcome agent"]]
    likelihoods: list[Float[Array, "tau *factors agent"]]
    posteriors: Float[Array, "step policy agent"]
    live: Bool[Array, "policy agent"]
    rate: Float[Array, " agent"]
    """The inverse of the precision."""
    action_probabilities: Float[Array, "action agent"]
    taken: dict[str, Float[Array, "step _option agent"]]
    """Under moving policies, a mask of the option that led into each step."""


def rate_of_change(firing: Float[Array, " sweep *unit"]) -> Float[Array, " sweep *unit"]:
    """Within one step, as SPM simulates a local field potential."""
    return namespace(firing).gradient(firing, axis=0) if len(firing) > 1 else 0 * firing


def phasic(tonic: Float[np.ndarray, " update"]) -> Float[np.ndarray, " update"]:
    """The dopamine response that SPM simulates from the precision's updates, its `dn`."""
    return 8 * np.gradient(tonic) + tonic / 8


class Planner:
    """It holds what does not change within a trial. `starts` replaces the first tables of some factors."""

    def __init__(
        self, context: Context, settings: Settings, memory: dict[str, Array], starts: Mapping[str, Array] = {}
    ) -> None:
        beliefs, gaps = context.beliefs, context.gaps
        if ("observations", gaps) not in beliefs.cache:
            observations = ObservationModel(beliefs, gaps)
            beliefs.cache["observations", gaps] = observations, under_policies(widened(beliefs), observations)
        self.observations, self.uncontrolled = beliefs.cache["observations", gaps]
        self.xp, self.steps, self.agents = context.xp, context.steps, context.agents
        self.settings, self.policies, self.memory, self.blueprint = (
            settings,
            settings.policies,
            memory,
            widened(beliefs),
        )

        tables = present_tables(self.blueprint, context.values, context.inputs, memory, self.xp)
        rules = list(self.blueprint.rules("chance"))
        counts = {key: memory[key] for key, _, rule in rules if key in memory and isinstance(rule.learning, Counts)}
        for name, start in starts.items():
            if (key := self.blueprint.family(self.blueprint[name], 0).key) not in memory:
                tables[key] = start[None]
        self.expected_free_energy = ExpectedFreeEnergy(self.blueprint, self.observations, tables, counts)
        self.likelihoods = self.expected_free_energy.likelihoods
        self.own_controls = {name: self.xp.asarray(masks) for name, masks in self.policies.controls(beliefs).items()}
        self.transitions = [
            Transition.of(self.blueprint, node, rule, tables[key], counts.get(key))
            for key, node, rule in rules
            if not node.observed
        ]
        if not self.policies.moving:
            self.transitions = [transition.under(self.own_controls) for transition in self.transitions]

    def start(self) -> Trial:
        """The priors about the first step, and uniform beliefs about the later ones."""
        observations, steps, policies = self.observations, self.steps, len(self.policies)
        tables = {own.node.name: own.forward for own in self.transitions if own.holds_at(0)}
        priors: dict[tuple[str, int], Array] = {}
        for name in (node.name for node in self.blueprint.order if node.name in tables):
            priors[name, 0] = expect(tables[name].placed(0, 0), priors, [(name, 0)])
        is_first = np.arange(steps)[:, None, None] == 0
        averaged = {name: self.xp.where(is_first, prior[:, 0], 1 / len(prior)) for (name, _), prior in priors.items()}
        trial = Trial(
            {name: series[:, :, None] * np.ones((policies, 1)) for name, series in averaged.items()},
            averaged,
            {name: np.zeros((steps, observations.sizes[name], 1)) for name in observations.outcomes},
            [np.ones((steps, *map(observations.sizes.get, part), 1)) for part in observations.parts],
            np.ones((steps, policies, 1)),
            np.ones((policies, 1), bool),
            1 / self.settings.precision,
            np.zeros((len(self.policies.actions), 1)),
            {name: np.zeros((*own.shape[:2], 1)) for name, own in self.own_controls.items() if self.policies.moving},
        )
        return for_each_agent(trial, self.agents, self.xp)

    def controls(self, trial: Trial, step: Any) -> Controls:
        """A moving policy is the actions taken so far, and then its own move."""
        if not self.policies.moving:
            return self.own_controls
        is_past = np.arange(self.steps)[:, None, None, None] <= step
        return {name: choose(is_past, trial.taken[name][:, :, None], own) for name, own in self.own_controls.items()}

    def question(self, trial: Trial, step: Any) -> Question:
        last = self.steps - 1
        if not self.policies.moving:
            return Question(self.transitions, self.own_controls, trial.likelihoods, step, last, last)
        controls = self.controls(trial, step)
        transitions = [transition.under(controls) for transition in self.transitions]
        return Question(transitions, controls, trial.likelihoods, step, choose(step < last, step + 1, last), step)

    def infer_states(self, scheme: Scheme, trial: Trial, question: Question) -> Perceived:
        before, neural = trial.beliefs, self.settings.neural
        if self.policies.moving:
            before = {name: self.xp.where(question.step > 0, 1 / own.shape[1], own) for name, own in before.items()}
        if not isinstance(scheme, Marginal):
            return smooth(scheme, question, self.uncontrolled, before, UPDATES if neural else None)
        flattened = {name: scheme.passing.flattened(series, 1) for name, series in before.items()}
        perceived = pass_messages(scheme, question, self.observations, flattened, neural)
        return perceived._replace(beliefs=choose(trial.live, perceived.beliefs, flattened))

    def perceive(self, scheme: Scheme, trial: Trial, step: Any, outcomes: Outcomes) -> tuple[Trial, dict[str, Any]]:
        """The trial after a step's outcomes, and the record of that step."""
        xp = self.xp
        masks = {name: weights + (total(weights, 0) == 0) for name, weights in outcomes.items()}
        likelihoods = self.observations.block(self.likelihoods, masks)
        trial = trial._replace(
            outcomes={name: with_step(series, step, outcomes[name]) for name, series in trial.outcomes.items()},
            likelihoods=[
                with_step(series, step, own) for series, own in zip(trial.likelihoods, likelihoods, strict=True)
            ],
            live=trial.live if self.policies.moving else self.pruned(trial, step),
        )
        question = self.question(trial, step)
        beliefs, energy, trace = self.infer_states(scheme, trial, question)
        energy, expected = xp.where(trial.live, energy, 0.0), xp.zeros(energy.shape)
        if len(self.policies) > 1:
            expected = xp.where(trial.live, self.expected_free_energy(beliefs, step, question.horizon), 0.0)
        rate, prediction, posteriors, precisions = self.update_precision(trial, energy, expected)
        posterior = posteriors[-1]
        averaged = {name: total(series * posterior, 2) for name, series in beliefs.items()}
        trial = trial._replace(
            beliefs=beliefs, averaged=averaged, rate=rate, posteriors=with_step(trial.posteriors, step, posterior)
        )
        if self.policies.plans:
            trial = trial._replace(action_probabilities=self.action_probabilities(step, posterior))
        record = {
            "free_energy": energy,
            "expected_free_energy": expected,
            "policy_posterior": posterior,
            "policy_prediction": prediction,
            "policy_updates": posteriors,
            "precision_updates": precisions,
            "precision": 1 / rate,
            "action_probabilities": trial.action_probabilities,
            "beliefs": averaged,
        }
        if trace is not None:
            is_within = np.arange(self.steps)[:, None, None] <= question.horizon
            record["firing"], record["prediction_error"] = jax.tree.map(
                lambda series: is_within * total(series * posterior, 3), trace
            )
            record["field_potential"] = jax.tree.map(rate_of_change, record["firing"])
        return trial, record

    def pruned(self, trial: Trial, step: Any) -> Bool[Array, "policy agent"]:
        """The policies that were within Occam's window at the last step."""
        logs = log(at(trial.posteriors, choose(step > 0, step - 1, step)))
        return trial.live & ((step == 0) | (logs - logs.max(0) > -self.settings.occam_window))

    def update_precision(self, trial: Trial, energy: Array, expected: Array) -> tuple[Array, Array, Array, Array]:
        """The last rate and prior over the policies; then each update's posterior and precision."""
        xp, prior = self.xp, self.settings.prior
        habit = xp.where(trial.live & (prior > 0), floored_log(prior), -np.inf)
        # The prior and the posterior stand side by side, so that one softmax gives both.
        bases = xp.stack([habit, habit + energy])

        def update(number: Any, before: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
            rate, _, posteriors, precisions = before
            prediction, posterior = softmax(bases + expected / rate, 1)
            if not self.policies.moving:
                surprise = total((posterior - prediction) * expected, 0)
                rate = rate - (rate - 1 / self.settings.precision + surprise) / 2
            return rate, prediction, with_step(posteriors, number, posterior), with_step(precisions, number, 1 / rate)

        blank = xp.zeros((UPDATES, *energy.shape))
        return for_range(xp, 0, UPDATES, update, (trial.rate, blank[0], blank, blank[:, 0]))

    def action_probabilities(self, step: Any, posterior: Array) -> Float[Array, "action agent"]:
        proposed = at(self.policies.proposals, choose(step < self.steps - 1, step, step - 1))
        proposers = 1.0 * (proposed[:, None] == np.arange(len(self.policies.actions)))
        support = expect(Factor(("policy", None), proposers[..., None]), {"policy": posterior}, [None])
        sharpened = self.settings.action_precision * log(support, at_zero=0.0)
        return softmax(self.xp.where(support <= 0, -np.inf, sharpened))

    def option_probabilities(
        self, trial: Trial, decision: str, chosen: Mapping[str, Int[Array, " #agent"]]
    ) -> Float[Array, "option agent"]:
        """Given what this step has `chosen` already, unless a lapse took an option that no policy has."""
        xp, probabilities = self.xp, trial.action_probabilities
        options = dict(zip(self.policies.plans, self.policies.actions.T, strict=True))
        for name in options:
            if name != decision and name in chosen and np.ptp(options[name]):
                agreeing = probabilities * (options[name][:, None] == chosen[name])
                mass = total(agreeing, 0)
                is_possible = mass > LEAST_CONDITIONED_ON
                probabilities = xp.where(is_possible, agreeing / xp.where(is_possible, mass, 1.0), probabilities)
        picks = options[decision][:, None] == np.arange(self.blueprint.sizes[decision])
        return total(picks[:, :, None] * probabilities[:, None], 0)

    def acted(self, trial: Trial, step: Any, chosen: Mapping[str, Int[Array, " #agent"]]) -> Trial:
        """A move that the record lacks is taken to be as probable as the agent made it."""
        taken = {}
        for name, series in trial.taken.items():
            offered = self.option_probabilities(trial, name, chosen)
            mask = self.xp.where(chosen[name] >= 0, one_hot(chosen[name], len(offered)), offered)
            taken[name] = self.xp.where(np.arange(self.steps)[:, None, None] == step + 1, mask, series)
        return trial._replace(taken=taken)
