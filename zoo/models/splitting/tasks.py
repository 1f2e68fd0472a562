"""The participant watches another person and rates their character."""

from typing import Any

from graphs import Marginal
from graphs.core.errors import unknown
from zoo.models.splitting import graph
from zoo.models.splitting.cohort import cohort
from zoo.models.splitting.schedules import SCHEDULES, Schedule, dilemmas, turncoat
from zoo.tasks.observing import ObserverTask, Rating

SHARED: dict[str, Any] = {
    "settings": {"marginal": Marginal(skip=False)},
    "traces": ["p_person_Bad", "p_person_Good", "rating"],
}
RATINGS = [Rating("internal", "prior_rating", opening=True), Rating("internal")]


def moral() -> ObserverTask:
    example = {"money": [3.0, 12.0, 6.0], "shocks": [10.0, 6.0, 14.0], "harm": [1, 1, 0]}
    network = graph.moral_inference()
    return ObserverTask(
        network, RATINGS, trials=96, design=dilemmas, blocks=True, cohort=cohort, example=example, **SHARED
    )


def impressions(schedule: str = "fall", noise: bool = True) -> ObserverTask:
    if schedule not in SCHEDULES:
        raise unknown("schedule", schedule, SCHEDULES)
    example = {"behaviour": [0.1, 0.7], "cue": ["neutral", "favourable"]}
    design = Schedule(schedule, noise)
    return ObserverTask(graph.impressions(), [Rating("internal")], trials=96, design=design, example=example, **SHARED)


def rating() -> ObserverTask:
    network = graph.binary_behaviour()
    return ObserverTask(network, RATINGS, trials=20, design=turncoat, cohort=cohort, example={"harm": [1]}, **SHARED)
