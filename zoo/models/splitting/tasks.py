"""The participant watches another person and rates their character."""

from typing import Any

from graphs import Marginal, ModelError
from zoo import Rating, Task
from zoo.models.splitting import graph
from zoo.models.splitting.cohort import cohort
from zoo.models.splitting.schedules import SCHEDULES, Schedule, dilemmas, turncoat

SHARED: dict[str, Any] = {
    "settings": {"marginal": Marginal(skip=False)},
    "traces": ["p_person_Bad", "p_person_Good", "rating"],
}
RATINGS = [Rating("internal", "prior_rating", opening=True), Rating("internal")]


def moral() -> Task:
    example = {"money": [3.0, 12.0, 6.0], "shocks": [10.0, 6.0, 14.0], "harm": [1, 1, 0]}
    network = graph.moral_inference()
    return Task(network, RATINGS, trials=96, design=dilemmas, blocks=True, cohort=cohort, example=example, **SHARED)


def impressions(schedule: str = "fall", noise: bool = True) -> Task:
    if schedule not in SCHEDULES:
        raise ModelError(f"Unknown schedule '{schedule}'. Allowed: {', '.join(SCHEDULES)}.")
    example = {"behaviour": [0.1, 0.7], "cue": ["neutral", "favourable"]}
    design = Schedule(schedule, noise)
    return Task(graph.impressions(), [Rating("internal")], trials=96, design=design, example=example, **SHARED)


def rating() -> Task:
    network = graph.binary_behaviour()
    return Task(network, RATINGS, trials=20, design=turncoat, cohort=cohort, example={"harm": [1]}, **SHARED)
