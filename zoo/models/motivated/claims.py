"""Table 1 and Figures 2 and 3 of Rigoli, Martinelli and Pezzulo (2021). The model is deterministic."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import norm

import graphs
from zoo import Claim, Figure, Panel, Reproduction, above, bars, below, line, near

SLIGHTLY_REASSURING = 5.0
COSTLY_MISS = 100.0
ADVANTAGE = "advantage of accepting robbery"


def judge(attempt: Reproduction, evidence: ArrayLike, **values: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each broadcast setting, the probability of robbery and the expected outcome of each option."""
    own = attempt.model.parameters.values
    varied = {name: values.get(name, own[name]) for name in ("hostile", "miss_cost", "evidence_precision")}
    shown, *settings = (np.atleast_1d(array) for array in np.broadcast_arrays(evidence, *varied.values()))
    by_agent: Any = dict(zip(varied, settings, strict=True))
    design = {"subject": np.arange(len(shown)), "evidence": shown}
    run = attempt.model.run(method=attempt.method, design=design, **by_agent)
    return run["p_hypothesis"][0, 0], run["utility_accepted"][0]


def advantage(attempt: Reproduction, evidence: ArrayLike, **values: Any) -> np.ndarray:
    robbery, delivery = judge(attempt, evidence, **values)[1]
    return robbery - delivery


def crossing(x: np.ndarray, y: np.ndarray) -> float:
    order = np.argsort(y)
    return float(np.interp(0, y[order], x[order], left=np.nan, right=np.nan))


def claims(attempt: Reproduction) -> Iterator[Claim]:
    probability, outcomes = judge(attempt, SLIGHTLY_REASSURING, miss_cost=[COSTLY_MISS, 10])
    first, second = outcomes[0] - outcomes[1]
    setting = "The paper gives no evidence value; any from 0 to 23 gives this result."
    yield Claim(
        "Table 1, person 1",
        "A person for whom a miss is costly accepts the delusion.",
        ADVANTAGE,
        first,
        above(1e-6),
        note=setting,
    )
    yield Claim(
        "Table 1, person 2",
        "A person with equal costs rejects it on the same evidence.",
        ADVANTAGE,
        second,
        below(-1e-6),
    )
    yield Claim(
        "Table 1, probability",
        "The less probable belief can be the accepted one.",
        "P(robbery) for person 1",
        probability[0],
        below(0.499),
    )
    hostile = advantage(attempt, 0.0, hostile=[0.0, 1.0])
    yield Claim(
        "Fig. 2A, world view",
        "A hostile world view favours the delusion.",
        f"{ADVANTAGE} at x = 1, neutral evidence",
        hostile[1],
        above(1e-6),
        note=f"At x = 0: {hostile[0]:.3f}.",
    )
    suspicious = advantage(attempt, [-10.0, 10.0])
    yield Claim(
        "Fig. 2A, evidence",
        "Suspicious evidence favours the delusion.",
        f"{ADVANTAGE} at evidence −10",
        suspicious[0],
        above(1e-6),
        note=f"At +10: {suspicious[1]:.3f}.",
    )
    vague, sharp = advantage(attempt, -20.0, evidence_precision=[0.0012, 0.02])
    yield Claim(
        "Fig. 2B",
        "Precision sets the weight of evidence.",
        f"{ADVANTAGE} at evidence −20, λ² = 0.02 minus λ² = 0.0012",
        sharp - vague,
        above(1e-6),
        note=f"{sharp:.3f} against {vague:.3f}.",
    )
    slope = np.diff(advantage(attempt, 0.0, miss_cost=[10.0, 11.0]))[0]
    yield Claim(
        "Fig. 3",
        "A costlier miss favours the delusion.",
        "slope of the advantage in M − F, neutral evidence",
        slope,
        above(1e-6),
    )
    costs = np.linspace(10, COSTLY_MISS, 256)
    flip = crossing(costs, advantage(attempt, SLIGHTLY_REASSURING, miss_cost=costs))
    yield Claim(
        "Stress",
        "Higher stakes can start a delusion with no new evidence.",
        "cost of a miss at which person 2 flips",
        flip,
        below(COSTLY_MISS),
    )
    readings = np.linspace(0, 40, 256)
    enough = crossing(readings, advantage(attempt, readings, miss_cost=COSTLY_MISS))
    yield Claim(
        "Accuracy",
        "Strong enough evidence still ends the delusion.",
        "evidence above which person 1 rejects it",
        enough,
        above(SLIGHTLY_REASSURING),
    )
    person = attempt.model.with_values(miss_cost=COSTLY_MISS)
    outcome = graphs.infer(person, {"evidence": SLIGHTLY_REASSURING, "accepted": "delivery"}, attempt.method)["outcome"]
    yield Claim(
        "Appendix",
        "The posterior over the outcome is one Gaussian.",
        "mass within 10 of the mean, person 1 accepting delivery",
        outcome.below(outcome.mean + 10) - outcome.below(outcome.mean - 10),
        near(round(2 * norm.cdf(10 / outcome.sd) - 1, 3), 0.01),
        note="It is a mixture with modes at 0 and −100. Decisions use only its mean, so they are unaffected.",
    )


def figures(attempt: Reproduction) -> Iterator[Figure]:
    outcomes = judge(attempt, SLIGHTLY_REASSURING, miss_cost=[COSTLY_MISS, 10])[1]
    people = ["person 1 (M = 100)", "person 2 (M = 10)"]
    options = [bars(people, own, f"accept {name}") for own, name in zip(outcomes, ["robbery", "delivery"], strict=True)]
    yield Figure(
        "Table 1",
        "Two people see the same slightly reassuring evidence. Accepting robbery costs less for the first, "
        "and accepting delivery for the second.",
        [Panel("Expected outcome of each belief", "", "expected outcome", options)],
    )
    prior, readings, gap = np.linspace(0, 1, 256), np.linspace(-40, 40, 256), np.linspace(-10, 20, 256)
    by_view = [line(prior, advantage(attempt, e, hostile=prior), f"evidence {e:g}") for e in (-10.0, 0.0, 10.0)]
    by_precision = [
        line(readings, advantage(attempt, readings, evidence_precision=w), f"λ² = {w}") for w in (0.0012, 0.005, 0.02)
    ]
    yield Figure(
        "Figure 2",
        "The delusion gains with a hostile world view (A) and with suspicious evidence, the more steeply the more "
        "precise the evidence is taken to be (B). Above zero it is accepted.",
        [
            Panel("A. World view", "prior probability of a hostile world, x", ADVANTAGE, by_view),
            Panel("B. Precision", "evidence (negative is suspicious)", ADVANTAGE, by_precision),
        ],
    )
    by_cost = [line(gap, advantage(attempt, e, miss_cost=gap + 10), f"evidence {e:g}") for e in (-20.0, 0.0, 20.0)]
    yield Figure(
        "Figure 3",
        "The costlier a miss is against a false alarm, the more the delusion gains, whatever the evidence.",
        [Panel("Costs", "cost of a miss minus that of a false alarm, M − F", ADVANTAGE, by_cost)],
    )
