"""Active inference as a declaration: policies, precisions and habits. `planning` runs it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from graphs.agents.active_inference.checks import check_graph
from graphs.agents.active_inference.learning import HABITS, learned
from graphs.agents.active_inference.planning import Outcomes, Planner, Settings, Trial
from graphs.agents.active_inference.policies import Listed, Policies
from graphs.agents.memory import Memory, initial_memory, memories, memory_axes, widened
from graphs.agents.protocol import Axes, Context, Mind, Seen, applied
from graphs.agents.records import for_each_agent
from graphs.agents.regressors import record_for_trial, regressor_names
from graphs.core.arrays import Array, at, is_never, normalise
from graphs.core.errors import ModelError
from graphs.declare.blueprint import Blueprint, Variable
from graphs.declare.checks import check_counts
from graphs.declare.learning import Counts
from graphs.declare.parameters import Reader, Setting, Values, check_setting
from graphs.inference.belief import Policy
from graphs.inference.discrete.marginal import Marginal
from graphs.inference.methods import network_schemes

USUAL_WINDOW = 3.0
USUAL_SWEEPS = 16
TRACES = ("firing", "prediction_error", "field_potential")
CELLS_A_BATCH = 2**15
"""The beliefs of a batch of agents about one step should stay in the processor's cache."""
LARGEST_BATCH = 64
SECONDS_A_STEP, SECONDS_A_VISIT, SECONDS_A_CELL = 3e-3, 2e-5, 2e-8
"""What NumPy takes beside the sweeps, for each array in a site's update, and for each number in it."""


class Acting(NamedTuple):
    trial: Trial
    chosen: dict[str, Array]
    """The present step's decisions, with -1 for those still open."""


def as_outcomes(beliefs: Blueprint, seen: Seen) -> Outcomes:
    return {name: 1.0 * (np.arange(beliefs.sizes[name])[:, None] == numbers) for name, numbers in seen.items()}


def flat_record(record: Mapping[str, Any]) -> dict[str, Array]:
    """A step's record under names that the loop keeps for `learn` alone."""
    flat: dict[str, Array] = {}
    for name, value in record.items():
        flat |= (
            {f"({name}){key}": own for key, own in value.items()} if isinstance(value, dict) else {f"({name})": value}
        )
    return flat


def nested_record(flat: Mapping[str, Array]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for label, series in flat.items():
        if label.startswith("("):
            name, _, key = label[1:].partition(")")
            record[name] = {**record.get(name, {}), key: series} if key else series
    return record


@dataclass(frozen=True, eq=False)
class ActiveInference(Mind):
    """Choice by expected free energy, with the numbers of SPM12's `spm_MDP_VB_X`.

    Hidden nodes are the factors, and observed nodes the outcomes. Decisions are controls, and act on the next
    step. A utility on an outcome is its log preference.

    Args:
        policies: For each named policy and each decision, one option a move. By default every sequence is a policy.
        action_precision: SPM's α.
        policy_precision: SPM's 1/β.
        occam_window: SPM's ζ. A policy whose log probability falls this far behind the best is dropped for the trial.
        policy_prior: One weight for each policy.
        habits: How the `policy_prior` is learned.
        scheme: The settings of marginal message passing.
        moving: Whether a policy is one move, chosen anew at each step, as with SPM's `U`. The agent then looks one
            step ahead, drops no policy, and keeps its precision.
        neural: Whether to record each sweep's beliefs as `firing` (SPM's `xn`), their rate of change as the
            `field_potential`, and the `prediction_error` (SPM's `vn`).
    """

    policies: Listed | None = None
    action_precision: Setting = 512.0
    policy_precision: Setting = 1.0
    occam_window: Setting = USUAL_WINDOW
    policy_prior: Setting = None
    habits: Counts | None = None
    scheme: Marginal = Marginal()  # noqa: RUF009  (immutable)
    moving: bool = False
    neural: bool = False

    batched: ClassVar[bool] = True
    scans_first_step: ClassVar[bool] = True
    on_one_thread: ClassVar[bool] = True
    differentiable: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name in ("action_precision", "policy_precision", "occam_window", "policy_prior"):
            check_setting(name, getattr(self, name))
        if not isinstance(self.habits, Counts | None):
            raise ModelError(f"`habits` is graphs.Counts(...) or None, not {self.habits!r}.")
        if not isinstance(self.scheme, Marginal):
            raise ModelError(f"`scheme` is graphs.Marginal(...), not {self.scheme!r}. A run's `method` swaps it.")
        for name in (name for name in ("moving", "neural") if not isinstance(getattr(self, name), bool)):
            raise ModelError(f"`{name}` is True or False, not {getattr(self, name)!r}.")
        if self.moving and (callable(self.occam_window) or self.occam_window not in (USUAL_WINDOW, np.inf)):
            raise ModelError("Moving policies are never dropped, so they take no `occam_window`.")

    def scans(self, context: Context) -> bool:
        return True

    def cells(self, beliefs: Blueprint) -> int:
        """The numbers in one agent's beliefs about one step."""
        hidden = (len(node.states) for node in beliefs.of_kind("chance") if not node.observed)
        return len(self.numbered(beliefs)) * sum(hidden)

    def batch_sizes(self, beliefs: Blueprint) -> tuple[int, int]:
        size = 2 ** int(math.log2(np.clip(CELLS_A_BATCH / self.cells(beliefs), 1, LARGEST_BATCH)))
        return size, size

    def uncompiled_seconds(self, beliefs: Blueprint, scheme: Any, agents: int) -> float:
        steps, factors = beliefs.trial_steps or 1, sum(not node.observed for node in beliefs.of_kind("chance"))
        visits = steps * (steps + 3) / 2 if self.moving and isinstance(scheme, Marginal) else steps**2
        sweeps = 3 if scheme.is_exact else getattr(scheme, "sweeps", USUAL_SWEEPS)
        a_visit = factors * (factors + 1) * SECONDS_A_VISIT + agents * self.cells(beliefs) * SECONDS_A_CELL
        return steps * SECONDS_A_STEP + visits * sweeps * a_visit

    def methods(self, beliefs: Blueprint) -> Mapping[str, Any]:
        own = {"marginal": self.scheme}
        return own | network_schemes(beliefs) | own

    def schemes(self, values: Values) -> Mapping[str, Any]:
        return {"marginal": self.scheme}

    def numbered(self, beliefs: Blueprint) -> Policies:
        if ("policies", self) not in beliefs.cache:
            beliefs.cache["policies", self] = Policies.of(beliefs, self.policies, self.moving)
        return beliefs.cache["policies", self]

    def plans(self, beliefs: Blueprint) -> dict[str, np.ndarray]:
        return self.numbered(beliefs).plans

    def courses(self, beliefs: Blueprint) -> list[list[Variable]]:
        if not self.moving:
            return super().courses(beliefs)
        return [[(name, move) for name in self.plans(beliefs)] for move in range((beliefs.trial_steps or 1) - 1)]

    def rounds(self, beliefs: Blueprint) -> Sequence[tuple[str, ...]]:
        return [tuple(node.name for node in beliefs.order if node.kind == "decision")]

    def with_policies(self, beliefs: Blueprint, policies: Listed) -> ActiveInference:
        """Those that stay keep their weight in the prior and their counts of habit; a new one gets the mean."""
        names = self.numbered(beliefs).names
        places = np.array([names.index(name) if name in names else len(names) for name in policies], int)
        usual_prior, habits = self.policy_prior, self.habits

        def weights(p: Reader) -> Array:
            usual = (
                np.ones(len(names)) if usual_prior is None else usual_prior(p) if callable(usual_prior) else usual_prior
            )
            shares = jnp.asarray(usual, float) / jnp.sum(jnp.asarray(usual, float))
            return jnp.append(shares, 1 / len(names))[places]

        if habits:
            usual_scale = habits.scale
            habits = replace(
                habits, scale=lambda p: (usual_scale(p) if callable(usual_scale) else usual_scale) * weights(p).sum()
            )
        return replace(self, policies=policies, policy_prior=None if usual_prior is None else weights, habits=habits)

    def prior(self, beliefs: Blueprint, values: Values) -> Array:
        """(policy, agent)."""
        count = len(self.numbered(beliefs))
        weights = np.ones((count, 1)) if self.policy_prior is None else values(self.policy_prior)
        if weights.shape[:-1] != (count,):
            raise ModelError(f"`policy_prior` needs one number for each of the {count} policies.")
        return normalise(weights)

    def check(self, beliefs: Blueprint, values: Values) -> None:
        check_graph(beliefs)
        if self.habits and (self.habits.over or self.habits.prior is not None):
            raise ModelError("`habits` start from the `policy_prior`, so they take no `prior` and no `over`.")
        if self.habits:
            check_counts(self.habits, values, (), [(len(self.numbered(beliefs)),)])
        if not (np.asarray(values(self.policy_precision)) > 0).all():
            raise ModelError("`policy_precision` must be positive.")
        if not (np.asarray(values(self.action_precision)) >= 0).all():
            raise ModelError("`action_precision` must not be negative or NaN.")
        if not (self.prior(beliefs, values) >= 0).all():
            raise ModelError("`policy_prior` must not be negative or NaN.")

    def memories(self, beliefs: Blueprint, values: Values) -> dict[str, Memory]:
        learners = memories(widened(beliefs), values, with_preferences=True)
        if self.habits and values.option(self.habits.when):
            learners[HABITS] = Memory(HABITS, self.habits, values, self.prior(beliefs, values))
        return learners

    def start(self, context: Context) -> dict[str, Array]:
        return initial_memory(self.memories(context.beliefs, context.values))

    def planner(self, context: Context, memory: dict[str, Array], starts: Mapping[str, Array] = {}) -> Planner:
        prior = normalise(memory[HABITS]) if HABITS in memory else self.prior(context.beliefs, context.values)
        precision, sharpness, window = map(
            context.values, (self.policy_precision, self.action_precision, self.occam_window)
        )
        settings = Settings(self.numbered(context.beliefs), prior, precision, sharpness, window, self.neural)
        return Planner(context, settings, memory, starts)

    def chosen(self, context: Context, seen: Seen) -> dict[str, Array]:
        numbers = {name: seen.get(name, np.full(1, -1)).astype(int) for name in self.plans(context.beliefs)}
        return for_each_agent(numbers, context.agents, context.xp)

    def begin(self, context: Context, state: dict[str, Array]) -> Acting:
        context.constants["planner"] = planner = self.planner(context, state)
        return Acting(planner.start(), self.chosen(context, {}))

    def outcomes(self, context: Context, seen: Seen, names: Sequence[str]) -> Outcomes:
        for name in (name for name in names if name not in seen):
            raise ModelError(f"In the world the outcome '{name}' follows a decision of its own step. It must not.")
        return as_outcomes(context.beliefs, {name: seen[name] for name in names})

    def perceived(self, context: Context, state: Acting, outcomes: Outcomes) -> Acting:
        trial, record = context.constants["planner"].perceive(context.method, state.trial, context.step, outcomes)
        context.records.update(flat_record(record))
        return state._replace(trial=trial)

    def decided(self, context: Context, state: Acting, seen: Seen) -> Acting:
        chosen, planner = self.chosen(context, seen), context.constants["planner"]
        return Acting(planner.acted(state.trial, context.step, chosen) if context.closing else state.trial, chosen)

    def observe(self, context: Context, state: Acting, seen: Seen) -> Acting:
        if context.stage == 0:
            names = context.constants["planner"].observations.outcomes
            state = self.perceived(context, state, self.outcomes(context, seen, names))
        return self.decided(context, state, seen)

    def respond(self, context: Context, state: Acting, decision: str) -> Array | None:
        if is_never(context.step < context.steps - 1):
            return None
        return context.constants["planner"].option_probabilities(state.trial, decision, state.chosen)

    def report(self, context: Context, state: Acting, policy: Policy) -> Array:
        """Before a step's outcomes, the belief about it is what the last step expected."""
        return applied(policy, context, {name: at(own, context.step) for name, own in state.trial.averaged.items()})

    def learn(self, context: Context, state: Acting) -> dict[str, Array]:
        planner, trial = context.constants["planner"], state.trial
        memory = learned(planner, trial, self.memories(context.beliefs, context.values))
        detail = nested_record(context.by_step)
        beliefs, precisions = detail.pop("beliefs"), detail.pop("precision")
        detail |= {"beliefs_by_policy": trial.beliefs, "action_probabilities": detail["action_probabilities"][:-1]}
        detail["outcomes"] = trial.outcomes
        detail["actions"] = planner.policies.actions[..., None]
        context.records.update(beliefs=beliefs, precisions=precisions, detail=detail, memory=memory)
        for name, belief in trial.averaged.items():
            context.record(f"p_{name}", belief[-1])
        from_below = {name: weights for name, weights in trial.outcomes.items() if name not in context.seen}
        record_for_trial(context, planner.memory, from_below)
        context.record("p_policy", trial.posteriors[0])
        context.record("precision", 1 / trial.rate)
        if HABITS in memory:
            context.record("habit", memory[HABITS])
        return memory

    def axes(self, beliefs: Blueprint) -> Mapping[str, Axes]:
        step, about, update, policy = (
            ("step", None),
            ("about", None),
            ("update", None),
            ("policy", self.numbered(beliefs).names),
        )
        by_policy = ("free_energy", "expected_free_energy", "policy_posterior", "policy_prediction")
        axes: dict[str, Axes] = {name: [step, policy] for name in by_policy}
        axes |= {name: [policy] for name in ("p_policy", "habit", f"memory_{HABITS}")}
        axes |= {"precision": [step], "precision_updates": [step, update], "policy_updates": [step, update, policy]}
        axes |= {"actions": [("action", None), ("decision", list(self.plans(beliefs)))]}
        axes |= {"action_probabilities": [step, ("action", None)]}
        for node in beliefs.of_kind("chance"):
            state = (node.name, node.states)
            axes[f"p_{node.name}"] = axes[f"predicted_{node.name}"] = [state]
            axes[f"outcomes_{node.name}"] = [step, state]
            axes[f"belief_{node.name}"] = [step, about, state]
            axes |= {f"{trace}_{node.name}": [step, ("sweep", None), about, state] for trace in TRACES}
            axes[f"beliefs_by_policy_{node.name}"] = [about, state, policy]
        return axes | memory_axes(beliefs)

    def reported(self, beliefs: Blueprint) -> Sequence[str]:
        return [*(f"p_{node.name}" for node in beliefs.of_kind("chance") if not node.observed), "precision", "habit"]

    def regressors(self, beliefs: Blueprint) -> Sequence[str]:
        return regressor_names(beliefs, with_outcomes=False)
