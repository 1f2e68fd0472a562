"""Figures 2 to 4 of Moutoussis et al. (2014). Outcomes are listed as cc, dc, cd, dd, with one's own move first."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from scipy.special import softmax

from zoo import Claim, Columns, Figure, Panel, Range, Reproduction, above, bars, below, line, mean_line, near, points
from zoo.models.trust.graph import TYPES, other_utility, own_utility
from zoo.models.trust.tasks import SHARP

OUTCOMES = ("cc", "dc", "cd", "dd")
CC, DC, CD, DD = range(4)
GAMES = 2000


def preferences(attempt: Reproduction, utility: Any) -> np.ndarray:
    """(type, outcome)."""
    with jax.enable_x64(True):
        utilities = np.asarray(utility(SimpleNamespace(**attempt.model.parameters.values)))
    return softmax(utilities.swapaxes(1, 2).reshape(2, 4), axis=1)


def games(attempt: Reproduction, method: str | None = None, **values: Any) -> Columns:
    run = attempt.model.run(GAMES, seed=attempt.seed, method=method or attempt.method, **values)
    return run | {"result": run["choice"] + 2 * run["outcome"]}


def after_first_round(run: Columns, column: np.ndarray) -> np.ndarray:
    return np.array([column[0][run["result"][0] == outcome].mean() for outcome in range(4)])


def rounds_to_confidence(run: Columns) -> float:
    sure = run["antisocial_carried"] > 0.9
    return float(np.median(np.where(sure.any(0), sure.argmax(0) + 1, len(sure) + 1)))


def claims(attempt: Reproduction) -> Iterator[Claim]:
    other, (kind, unkind) = preferences(attempt, other_utility)[1], preferences(attempt, own_utility)
    run = attempt.once(games)
    cooperation, precision, result = run["p_choice"][:, 0], run["precision"], run["result"]
    fitted: Any = {"calibrated": True}
    margin = min(other[CD] - other[CC], other[CC] - other[[DC, DD]].max())
    yield Claim(
        "Fig. 2A, ranking",
        "The antisocial other ranks cd first, then cc.",
        "smallest margin in that ranking",
        margin,
        above(1e-6),
        **fitted,
    )
    yield Claim(
        "Fig. 2A, indifference",
        "It is indifferent between dc and dd.",
        "preference for dd minus that for dc",
        other[DD] - other[DC],
        near(0, 0.01),
        near(0, 0.05),
        note="The paper's Table 3 always favours dd.",
        **fitted,
    )
    yield Claim(
        "Fig. 2B, cooperation",
        "Mutual cooperation is wanted more with a prosocial other.",
        "preference for cc, prosocial minus antisocial",
        kind[CC] - unkind[CC],
        above(1e-6),
        **fitted,
    )
    second = min(kind[CD] - kind[[DC, DD]].max(), unkind[DC] - unkind[[CD, DD]].max(), unkind[CC] - unkind[DC])
    yield Claim(
        "Fig. 2B, second best",
        "Second best is cd with a prosocial other, and dc with an antisocial one.",
        "smallest margin in those rankings",
        second,
        above(1e-6),
        note="No pair of esteems of equal size does both.",
        **fitted,
    )
    yield Claim(
        "Fig. 3C",
        "Cooperation is slightly favoured at first.",
        "P(cooperate) in round 1",
        cooperation[0, 0],
        Range(0.51, 0.7),
        **fitted,
    )
    sober = attempt.once(games, "exact")["p_choice"][0, 0, 0]
    yield Claim(
        "Optimism",
        "That bias comes from optimism.",
        "P(cooperate) in round 1 with exact beliefs",
        sober,
        near(0.5, 0.01),
        run_under="exact",
    )
    yield Claim(
        "Fig. 3B, start",
        "Belief starts evenly split.",
        "P(antisocial) at the first choice",
        run["antisocial_at_choice"][0, 0],
        near(0.5, 0.02),
        near(0.5, 0.25),
        note="The prior is even; optimism moves the belief before any evidence.",
    )
    yield Claim(
        "Fig. 3B, defection",
        "Mutual defection suggests an antisocial other.",
        "P(antisocial) after dd",
        after_first_round(run, run["p_type"][:, 1])[DD],
        above(0.51),
    )
    quick = f"With the sharp preset: {rounds_to_confidence(attempt.once(games, **SHARP)):g}."
    yield Claim(
        "Fig. 4A, speed",
        "The investor is confident after about 10 rounds.",
        "median first round with P(antisocial) > 0.9 (33 if none)",
        rounds_to_confidence(run),
        near(10, 4),
        below(32),
        note=quick,
    )
    misled = (attempt.once(games, carry="variational")["antisocial_carried"][-1] < 0.01).mean()
    carried = f"If the scheme's own posterior is carried, {misled:.0%} end up sure that the other is prosocial."
    yield Claim(
        "Fig. 4A, direction",
        "Belief moves toward an antisocial other.",
        "P(antisocial) after round 32",
        run["antisocial_carried"][-1],
        above(0.7),
        note=carried,
    )
    yield Claim(
        "Fig. 4B",
        "Cooperation declines.",
        "P(cooperate) in rounds 25 to 32 minus round 1",
        cooperation[24:].mean(0) - cooperation[0],
        below(-0.1),
    )
    yield Claim(
        "Fig. 4C",
        "Much cooperative play remains.",
        "cooperative moves in 32 rounds",
        (run["choice"] == 0).sum(0),
        above(6),
    )
    fresh = (result[1:] == CC) & (result[:-1] != CC)
    yield Claim(
        "Fig. 4D, jumps",
        "Precision jumps after mutual cooperation.",
        "change in precision at a cc that follows another outcome",
        np.diff(precision, axis=0)[fresh],
        above(0.2),
    )
    yield Claim(
        "Fig. 4D, rise",
        "Precision rises slowly.",
        "precision in rounds 25 to 32 minus rounds 1 to 4",
        precision[24:].mean(0) - precision[:4].mean(0),
        above(0.1),
    )


def figures(attempt: Reproduction) -> Iterator[Figure]:
    def by_type(title: str, table: np.ndarray) -> Panel:
        return Panel(
            title,
            "outcome (own move first)",
            "preference",
            [bars(OUTCOMES, row, name) for row, name in zip(table, TYPES, strict=True)],
        )

    yield Figure(
        "Figure 2",
        "What each player wants, by the other's type. The investor forgives a prosocial other's defection.",
        [
            by_type("A. The other", preferences(attempt, other_utility)),
            by_type("B. The investor", preferences(attempt, own_utility)),
        ],
    )
    run = attempt.once(games)
    moments = ["choice", *OUTCOMES]
    believed = np.r_[run["antisocial_at_choice"][0, 0], after_first_round(run, run["p_type"][:, 1])]
    bayes = np.r_[
        attempt.model.parameters.values["prior_antisocial"], after_first_round(run, run["antisocial_by_bayes"])
    ]
    yield Figure(
        "Figure 3",
        "One round. The optimistic belief moves before any evidence, "
        "and after being exploited (cd) it moves against it.",
        [
            Panel(
                "B. Belief",
                "at the choice, and after each outcome",
                "P(antisocial)",
                [bars(moments, believed, attempt.model.scheme(attempt.method).name), bars(moments, bayes, "Bayes")],
                (0, 1),
            ),
            Panel(
                "C. Choice", "move", "probability", [bars(["cooperate", "defect"], run["p_choice"][0, :, 0])], (0, 1)
            ),
        ],
    )
    rounds = np.arange(1, len(run["result"]) + 1)

    def course(title: str, ylabel: str, column: np.ndarray, ylim: Any = (-0.05, 1.05)) -> Panel:
        return Panel(
            title, "round", ylabel, [mean_line(column, f"{GAMES} games"), line(rounds, column[:, 0], "the first")], ylim
        )

    yield Figure(
        "Figure 4",
        "Thirty-two rounds with an antisocial partner: belief in that type grows, cooperation fades, "
        "and precision rises.",
        [
            course("A. Belief", "P(antisocial)", run["antisocial_carried"]),
            course("B. Cooperation", "P(cooperate)", run["p_choice"][:, 0]),
            Panel(
                "C. Outcomes of the first game",
                "round",
                "outcome",
                [points(rounds, run["result"][:, 0])],
                levels=OUTCOMES,
            ),
            course("D. Precision", "precision after the outcome", run["precision"], None),
        ],
        columns=2,
    )
