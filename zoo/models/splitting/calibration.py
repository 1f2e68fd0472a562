"""Finds the assumed constants under the paper's scheme: `python -m zoo.models.splitting.calibration`.

One constant at a time takes the value that reproduces most of the claims about Figures 4 to 6 and 8, until none moves.
"""

import functools
import itertools

import zoo

START = {"count_scale": 100.0, "situation_weight": 0.001, "retention": 1.0, "person_floor": 0.03, "epsilon": 0.05}
LEVELS = {
    "count_scale": (30.0, 100.0, 300.0),
    "situation_weight": (0.0003, 0.001, 0.003, 0.01),
    "retention": (0.9, 0.97, 1.0),
    "person_floor": (0.01, 0.03, 0.1, 0.3),
    "epsilon": (0.02, 0.05, 0.1),
}
POINTS = {"reproduced": 1.0, "partly": 0.5, "not reproduced": 0.0}
SEED = 1
"""Not the one on which the claims are judged."""


@functools.cache
def score(**constants: float) -> float:
    model = zoo.load("splitting").with_values(**constants)
    assert model.paper
    claims = model.paper.claims(model.reproduction("marginal", SEED))
    before_figure_9 = itertools.takewhile(lambda claim: not claim.name.startswith("Fig. 9"), claims)
    return sum(POINTS[claim.verdict] for claim in before_figure_9 if claim.calibrated)


def calibrate() -> dict[str, float]:
    best, before = dict(START), None
    while best != before:
        before = dict(best)
        for name, levels in LEVELS.items():
            best = max([best, *(best | {name: level} for level in levels)], key=lambda own: score(**own))
            print(score(**best), best, flush=True)
    return best


if __name__ == "__main__":
    calibrate()
