"""One round, or many with the same partner."""

from dataclasses import replace
from typing import Any

import numpy as np

from graphs import Array
from zoo import Recorded, Task
from zoo.models.trust import graph

SHARP = {"beta": 0.07, "esteem_prosocial": 0.45, "esteem_antisocial": -0.14, "sweeps": 4}
"""Learns as fast as the paper's example, but its first choice has not converged."""


def one_partner(rng: np.random.Generator, p: Any, trials: int) -> dict[str, Array]:
    return {"type": np.full(trials, int(rng.random() < p.partner_antisocial))}


def iterated() -> Task:
    codes = {"c": "cooperate", "d": "defect"}
    return Task(
        graph.agent(),
        [Recorded("choice", "move", 0, codes), Recorded("outcome", "reply", 0, codes, win="c")],
        trials=32,
        design=one_partner,
        method="optimistic",
        example={"move": "cooperate", "reply": "defect"},
        traces=["antisocial_carried", "p_choice_c", "precision"],
    )


def single() -> Task:
    return replace(iterated(), trials=1)


def sharp() -> Task:
    return replace(iterated(), declaration=graph.agent().with_values(**SHARP))
