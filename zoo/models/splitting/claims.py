"""The claims of Story et al. (2023); those from simulation are judged on the mean of sampled runs."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from zoo import Claim, Range, Reproduction, above, below, near
from zoo.models.splitting import study
from zoo.models.splitting.measures import Impressions, condition, over, per_trial, walk

SWITCH = "first of three trials with P(Bad) > 0.5 (49 if none)"
SHARE = "share of the fall attributed to circumstances"
TRACKING = "correlation of predicted behaviour with the schedule"


def claims(attempt: Reproduction) -> Iterator[Claim]:
    def claim(
        name: str,
        paper: str,
        statistic: str,
        measure: Callable[[Impressions], np.ndarray],
        tolerance: Range,
        **more: Any,
    ) -> Claim:
        panel = name.split(",")[0]
        smooth = measure(condition(attempt, panel, noise=False))[0]
        note = f"{more.pop('note', '')} Without noise: {smooth:.3g}.".strip()
        measured = measure(condition(attempt, panel))
        return Claim(
            f"Fig. {name}", paper, statistic, measured, tolerance, calibrated=panel[0] in "4568", note=note, **more
        )

    def bad(first: int, last: int) -> tuple[str, Callable[[Impressions], np.ndarray]]:
        return f"P(Bad), trials {first} to {last}", lambda runs: over(runs.bad, first, last)

    idealised = "largest P(Good), trials 1 to 14", lambda runs: runs.person(2)[:14].max(0)
    devalued = "trials with P(Bad) > 0.5", lambda runs: (runs.bad > 0.5).sum(0)

    yield claim(
        "4a, attribution", "A reliable cue explains poor behaviour away.", SHARE, lambda r: r.external_share, above(0.7)
    )
    yield claim("4a, prediction", "The cue lets behaviour be predicted.", TRACKING, lambda r: r.tracking, above(0.7))
    yield claim(
        "4b",
        "A cue that does not change shows that the change is internal.",
        SHARE,
        lambda r: r.external_share,
        below(0.3),
    )
    yield claim(
        "4c, attribution", "With no cue, the attribution is mixed.", SHARE, lambda r: r.external_share, near(0.5, 0.2)
    )
    yield claim(
        "4c, prediction",
        "Predictions follow behaviour, with a lag.",
        TRACKING,
        lambda r: r.tracking,
        above(0.4),
        note="They are damped.",
    )
    yield claim(
        "5b, switch",
        "A small Bad prior brings devaluation from about trial 15.",
        SWITCH,
        lambda r: r.switch,
        near(15, 4),
        partly=below(40),
    )
    yield claim("5b, persistence", "The devaluation lasts although behaviour improves.", *bad(46, 48), above(0.5))
    yield claim(
        "5b, pessimism",
        "Predictions stay pessimistic.",
        "behaviour predicted in neutral circumstances, trials 41 to 48",
        lambda r: over(per_trial(r.dispositional_prediction), 41, 48),
        below(0.35),
    )
    yield claim(
        "5b, ulterior motive",
        "Improvement is credited to circumstances.",
        "mean external state above neutral, trials 41 to 48",
        lambda r: over(r.mean_state("external"), 41, 48) - 2,
        above(0.75),
    )
    yield claim("5c", "A larger Bad prior brings the switch earlier.", SWITCH, lambda r: r.switch, below(13))
    integrated = condition(attempt, "6a").extremity.mean()
    yield claim(
        "6c, extremity",
        "Split priors make inferred intentions more extreme.",
        "mass on the worst and the best intention",
        lambda r: r.extremity,
        above(round(1.5 * integrated, 2)),
        note=f"With no split prior (6a): {integrated:.2f}; in 6b: {condition(attempt, '6b').extremity.mean():.2f}.",
    )
    yield claim("6b, idealisation", "Good behaviour brings idealisation.", *idealised, above(0.5))
    yield claim(
        "6b, devaluation",
        "Bad behaviour (trials 15 to 22 here) then brings devaluation.",
        SWITCH,
        lambda r: r.switch,
        Range(15, 24),
        partly=Range(15, 46),
    )
    yield claim(
        "6c, idealisation", "With larger split priors, good behaviour brings idealisation.", *idealised, above(0.5)
    )
    yield claim(
        "6c, devaluation",
        "Devaluation follows, after trial 20.",
        SWITCH,
        lambda r: r.switch,
        Range(15, 24),
        partly=Range(15, 46),
    )
    yield claim("6c, stability", "That devaluation is stable.", *bad(25, 48), above(0.5))
    yield claim(
        "6c, flicker",
        "Inferred intentions oscillate between the extremes once a split prior is active.",
        "changes of the most probable intention, trials 25 to 48, in runs that are devalued then",
        lambda r: r.flicker * (over(r.bad, 25, 48) > 0.5),
        above(5),
    )
    yield claim(
        "7a",
        "Leaving devaluation takes better behaviour than entering it.",
        "behaviour at the return minus behaviour at the switch",
        lambda r: r.hysteresis,
        above(0.2),
    )
    balanced = devalued[1](condition(attempt, "7a")).mean()
    both = f"With both kinds of circumstance (7a): {balanced:.1f}."
    yield claim(
        "7b",
        "Ulterior motives without excuses give a negativity bias.",
        *devalued,
        above(round(balanced + 3)),
        note=both,
    )
    yield claim(
        "7c",
        "Excuses without ulterior motives give a positivity bias.",
        *devalued,
        below(round(balanced - 3)),
        note=both,
    )
    varies = "This varies widely from run to run."
    yield claim(
        "8b, devaluation",
        "With a partly reliable cue, devaluation still occurs.",
        *bad(25, 40),
        above(0.5),
        note=varies,
    )
    yield claim(
        "8b, recovery",
        "It is reversed, at about trial 45.",
        "last trial with P(Bad) > 0.5 (0 if none)",
        lambda r: r.last_devalued,
        Range(28, 47),
        note=varies,
    )
    yield claim("8c, prevention", "A reliable cue prevents devaluation.", *bad(25, 40), below(0.3))
    yield claim(
        "8c, insight",
        "The passing bad intent is still seen.",
        "mean intention from 0 to 4, trials 21 to 30",
        lambda r: over(r.mean_state("internal"), 21, 30),
        below(1),
    )
    without, certain = walk(attempt, "bad", 0.0), walk(attempt, "bad", 1.0)
    for panel, what, ends in (
        ("9a", "learning rate", (without.learning_rate, certain.learning_rate)),
        ("9b", "uncertainty", (without.uncertainty, certain.uncertainty)),
    ):
        yield Claim(
            f"Fig. {panel}",
            f"The {what} for a bad agent falls as ψ_Bad rises.",
            f"{what} at ψ_Bad = 1 minus that at 0",
            ends[1] - ends[0],
            below(-0.02),
            partly=below(-0.002),
            note=f"From {ends[0].mean():.3f} to {ends[1].mean():.3f}.",
        )
    yield claim("S4a", "Bad luck is read as bad character.", *bad(16, 35), above(0.5))
    yield claim("S4b", "A cue to the circumstances prevents that.", *bad(16, 35), below(0.2))
    yield claim(
        "S4c", "A larger Bad prior overrides the cue.", *bad(16, 35), above(0.5), partly=above(0.15), note=varies
    )
    yield claim(
        "S5",
        "Split priors that can be learned grow softer.",
        "fall in the Bad disposition's mass on the worst intention",
        lambda r: r.softening,
        above(0.1),
        note="Under exact inference, external states absorb the evidence against it.",
    )
    yield from study.claims(attempt)
