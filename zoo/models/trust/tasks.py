"""One round, or many with the same partner."""

from dataclasses import replace
from typing import Any

import numpy as np

from graphs.core.arrays import Array
from zoo.models.trust import graph
from zoo.tasks.acting import AgentTask, Recorded

SHARP = {"beta": 0.07, "esteem_prosocial": 0.45, "esteem_antisocial": -0.14, "sweeps": 4}
"""Learns as fast as the paper's example, but its first choice has not converged."""


def one_partner(rng: np.random.Generator, p: Any, trials: int) -> dict[str, Array]:
    return {"type": np.full(trials, int(rng.random() < p.partner_antisocial))}


def iterated() -> AgentTask:
    codes = {"c": "cooperate", "d": "defect"}
    return AgentTask(
        graph.agent(),
        [Recorded("choice", "move", 0, codes), Recorded("outcome", "reply", 0, codes)],
        trials=32,
        design=one_partner,
        method="optimistic",
        example={"move": "cooperate", "reply": "defect"},
        traces=["antisocial_carried", "p_choice_c", "precision"],
    )


def single() -> AgentTask:
    return replace(iterated(), trials=1)


def sharp() -> AgentTask:
    return replace(iterated(), declaration=graph.agent().with_values(**SHARP))
