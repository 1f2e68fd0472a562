"""The schedules of the advisor task, and the delusion score."""

import functools
from typing import Any

import numpy as np

from graphs import ModelError
from zoo import Columns, Recorded, Task
from zoo.models.delusion import graph

THRESHOLD = 0.66


def consistent(rng: np.random.Generator, p: Any, trials: int) -> dict[str, Any]:
    return {"advisor": "trustworthy", "card": rng.integers(2, size=trials)}


def changing_order(trials: int, consistency: float) -> np.ndarray:
    """Half the trials are untrustworthy. The first `consistency` of them open the run, and the rest close it."""
    half = trials // 2
    opening = min(int(consistency), half)
    return np.r_[:opening, half:trials, opening:half]


def changing(rng: np.random.Generator, p: Any, trials: int) -> dict[str, np.ndarray]:
    order = changing_order(trials, p.initial_consistency)
    return {"advisor": (order < trials // 2).astype(int), "card": rng.integers(2, size=trials)}


def score(run: Columns, most_false: float, threshold: float = THRESHOLD) -> Columns:
    """The paper's measures. `most_false` is the share of trials on which one fixed belief would be false."""
    false, distance = run["false_inference"], run["posterior_trust"] - 0.5
    count = false.sum(0)

    def among_false(values: np.ndarray) -> np.ndarray:
        return (values * false).sum(0) / np.maximum(count, 1)

    falsity, certainty = count / len(false), among_false(abs(distance) > 0.4)
    incorrigibility = np.where(count > 0, 1 - (false[:-1] & ~false[1:]).sum(0) / np.maximum(count, 1), 0.0)
    return {
        "correct": (run["outcome"] == 0).mean(0),
        "falsity": falsity,
        "certainty": certainty,
        "incorrigibility": incorrigibility,
        "direction": among_false(distance),
        "delusion_score": falsity + among_false(2 * abs(distance)) + incorrigibility,
        "deluded": (falsity > threshold * most_false) & (certainty > threshold) & (incorrigibility > threshold),
    }


SCHEDULES = {"changing": (changing, 0.5), "consistent": (consistent, 1.0)}


def advisor(affect: bool = True, schedule: str = "changing") -> Task:
    if schedule not in SCHEDULES:
        raise ModelError(f"Unknown schedule '{schedule}'. Allowed: {', '.join(SCHEDULES)}.")
    design, most_false = SCHEDULES[schedule]
    colours = {"blue": "blue", "green": "green"}
    return Task(
        graph.agent(affect),
        [
            Recorded("advice", "advice", 1, colours),
            Recorded("choice", "pick", 1, colours),
            Recorded("outcome", "feedback", 2, {1: "correct", 0: "incorrect"}),
        ],
        trials=250,
        design=design,
        method="marginal",
        example={
            "advice": ["none", "blue", "none"],
            "seen_choice": ["none", "none", "blue"],
            "feedback": ["none", "none", "incorrect"],
        },
        traces=["prior_trust", "posterior_trust", "false_inference"],
        summarise=functools.partial(score, most_false=most_false),
    )


def no_affect(schedule: str = "changing") -> Task:
    return advisor(False, schedule)
