"""On each trial the participant sees one piece of evidence and accepts a hypothesis."""

from graphs import ModelError
from zoo import Choice, Task
from zoo.models.motivated import graph

MOST_STATES = 1000


def doorbell() -> Task:
    traces = ["p_hypothesis_robbery", "p_choice_robbery"]
    return Task(graph.doorbell(), [Choice("accepted")], example={"evidence": 5.0}, traces=traces, across="evidence")


def general(hypotheses: int = 3, worldviews: int = 2) -> Task:
    if not (2 <= hypotheses <= MOST_STATES and 1 <= worldviews <= MOST_STATES):
        raise ModelError(f"hypotheses must be from 2 to {MOST_STATES:,}, and worldviews from 1.")
    views = [f"view_{n + 1}" for n in range(worldviews)]
    beliefs = [f"hypothesis_{n + 1}" for n in range(hypotheses)]
    return Task(graph.network(views, beliefs), [Choice("accepted")], example={"evidence": 5.0})
