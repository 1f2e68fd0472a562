"""The paper's simulations, and the statistics by which they are judged. Trials are counted from 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import entropy

from zoo import Columns, Reproduction
from zoo.models.splitting.graph import BEHAVIOURS
from zoo.models.splitting.schedules import FALL_AND_RISE, NEUTRAL, RAMP, Schedule

COLUMNS = (
    *("behaviour", "true_internal", "true_external", "p_person", "p_internal", "p_external"),
    *("anticipated_behaviour", "predicted_behaviour", "predicted_internal", "memory_internal[0]"),
)
NEVER = 49


def over(by_trial: np.ndarray, first: int, last: int) -> np.ndarray:
    return by_trial[first - 1 : last].mean(0)


def per_trial(by_observation: np.ndarray) -> np.ndarray:
    return (by_observation[0::2] + by_observation[1::2]) / 2


def first_run_of_three(flags: np.ndarray) -> np.ndarray:
    runs = flags[:-2] & flags[1:-1] & flags[2:]
    return np.where(runs.any(0), runs.argmax(0) + 1, NEVER)


@dataclass(frozen=True)
class Impressions:
    """A batch of runs; every measure has one entry a run."""

    columns: Columns
    behaviour_if_neutral: np.ndarray

    def person(self, kind: int) -> np.ndarray:
        return self.columns["p_person"][1::2, kind]

    @property
    def bad(self) -> np.ndarray:
        return self.person(0)

    def mean_state(self, node: str) -> np.ndarray:
        return per_trial(np.einsum("osr,s->or", self.columns[f"p_{node}"], np.arange(5)))

    @property
    def predicted_behaviour(self) -> np.ndarray:
        return np.einsum("osr,s->or", self.columns["anticipated_behaviour"], BEHAVIOURS)

    @property
    def dispositional_prediction(self) -> np.ndarray:
        return np.einsum("osr,s->or", self.columns["predicted_internal"], self.behaviour_if_neutral)

    @property
    def external_share(self) -> np.ndarray:
        inner, outer = (
            over(mean, 1, 7) - over(mean, 21, 30) for mean in map(self.mean_state, ("internal", "external"))
        )
        return outer / (inner + outer)

    @property
    def tracking(self) -> np.ndarray:
        return np.corrcoef(FALL_AND_RISE, self.predicted_behaviour.T)[0, 1:]

    @property
    def switch(self) -> np.ndarray:
        return first_run_of_three(self.bad > 0.5)

    @property
    def last_devalued(self) -> np.ndarray:
        return ((self.bad > 0.5) * np.arange(1, 49)[:, None]).max(0)

    @property
    def extremity(self) -> np.ndarray:
        return self.columns["p_internal"][:, [0, 4]].sum(1).mean(0)

    @property
    def flicker(self) -> np.ndarray:
        return (np.diff(self.columns["p_internal"][48:].argmax(1), axis=0) != 0).sum(0)

    @property
    def hysteresis(self) -> np.ndarray:
        """How much better the behaviour is at the return than at the switch; a run that never returns counts from 1."""
        back = first_run_of_three((self.bad <= 0.5) & (np.arange(1, 49)[:, None] > self.switch))
        level = np.append(per_trial(RAMP) / 10, 1.0)
        return level[back - 1] - level[self.switch - 1]

    @property
    def learning_rate(self) -> np.ndarray:
        expected = self.columns["predicted_behaviour"].argmax(1)
        error, change = (self.columns["behaviour"] - expected)[:-1], np.diff(expected, axis=0)
        centred = error - error.mean(0)
        return (centred * change).sum(0) / (centred**2).sum(0)

    @property
    def uncertainty(self) -> np.ndarray:
        return entropy(self.columns["p_internal"], axis=1).mean(0)

    @property
    def softening(self) -> np.ndarray:
        """How far the Bad disposition's mass on the worst intention has fallen from the first trial to the last."""
        counts = self.columns["memory_internal[0]"][1::2, 0]
        worst = counts[:, 0] / counts.sum(1)
        return worst[0] - worst[-1]


def watch(attempt: Reproduction, schedule: str, noise: bool = True, runs: int = 200, **values: Any) -> Impressions:
    model = attempt.model.with_task("impressions").with_values(**values)
    columns = model.run(
        runs, seed=attempt.seed, method=attempt.method, columns=COLUMNS, design=Schedule(schedule, noise)
    )
    table = model.declaration.table("behaviour").to_numpy()
    return Impressions(columns, table.reshape(5, 5, -1, 11)[:, NEUTRAL].mean(1) @ BEHAVIOURS)


BAD_PRIOR = {"psi_split": 0.075}
ONLY_SPLIT = {"psi_split": 1.0, "psi_bad": 0.5, "pi_o1": 0.75}
CONDITIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "4a": ("bad_luck", {"pi_o2": 2.0}),
    "4b": ("fall", {"pi_o2": 2.0}),
    "4c": ("fall", {}),
    "5b": ("fall", BAD_PRIOR),
    "5c": ("fall", {"psi_split": 0.25}),
    "6a": ("phases", {"psi_bad": 0.5}),
    "6b": ("phases", {"psi_bad": 0.5, "psi_split": 0.1}),
    "6c": ("phases", {"psi_bad": 0.5, "psi_split": 0.25}),
    "7a": ("ramp", ONLY_SPLIT),
    "7b": ("ramp", ONLY_SPLIT | {"gain_unfavourable": 0.0, "gain_favourable": 1.5}),
    "7c": ("ramp", ONLY_SPLIT | {"gain_unfavourable": 1.5, "gain_favourable": 0.0}),
    "8b": ("fall", BAD_PRIOR | {"pi_o2": 0.5}),
    "8c": ("fall", BAD_PRIOR | {"pi_o2": 2.0}),
    "S4a": ("bad_luck", {"psi_split": 0.05}),
    "S4b": ("bad_luck", {"psi_split": 0.05, "pi_o2": 0.25}),
    "S4c": ("bad_luck", {"psi_split": 0.25, "pi_o2": 0.25}),
    "S5": ("phases", {"psi_bad": 0.5, "psi_split": 0.25, "learn_split_priors": True}),
}


def condition(attempt: Reproduction, panel: str, noise: bool = True) -> Impressions:
    schedule, values = CONDITIONS[panel]
    return attempt.once(watch, schedule, noise, **values)


def walk(attempt: Reproduction, agent: str, psi_bad: float) -> Impressions:
    return attempt.once(watch, f"{agent}_walk", runs=240, psi_split=0.05, psi_bad=psi_bad)
