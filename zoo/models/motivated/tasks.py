"""On each trial the participant sees one piece of evidence and accepts a hypothesis."""

from graphs.core.errors import check_count
from zoo.models.motivated import graph
from zoo.tasks.observing import Choice, ObserverTask


def doorbell() -> ObserverTask:
    traces = ["p_hypothesis_robbery", "p_choice_robbery"]
    return ObserverTask(
        graph.doorbell(), [Choice("accepted")], example={"evidence": 5.0}, traces=traces, across="evidence"
    )


def general(hypotheses: int = 3, worldviews: int = 2) -> ObserverTask:
    views = [f"view_{n + 1}" for n in range(check_count("worldviews", worldviews, 1000))]
    beliefs = [f"hypothesis_{n + 1}" for n in range(check_count("hypotheses", hypotheses, 1000, least=2))]
    return ObserverTask(graph.network(views, beliefs), [Choice("accepted")], example={"evidence": 5.0})
