"""Claims and figures for reversal learning and checking, from the abstract and supplement of Fradkin et al. (2020)."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from zoo import Claim, Columns, Figure, Panel, Range, Reproduction, above, below, line, mean_line

GROUPS = {"control": 0.99, "OCD": 0.7}
EARLY, LATE, SECOND_HALF = slice(3, 10), slice(50, 60), slice(16, 32)
CHECK = 3
PERSISTENCES = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.99)


def group(attempt: Reproduction, b: float, habits: bool) -> Columns:
    return attempt.model.run(300, seed=attempt.seed, method=attempt.method, b=b, habit_learning=habits)


def both(attempt: Reproduction, habits: bool) -> list[Columns]:
    return [attempt.once(group, b, habits) for b in GROUPS.values()]


def switches(run: Columns) -> np.ndarray:
    return np.diff(run["choice"], axis=0, prepend=run["choice"][:1]) != 0


def contrast(name: str, paper: str, statistic: str, pair: list[np.ndarray], tolerance: Range, **more: Any) -> Claim:
    control, ocd = pair
    note = f"Control {control.mean():.2f}, OCD {ocd.mean():.2f}. {more.pop('note', '')}".strip()
    return Claim(
        name,
        paper,
        f"{statistic}, OCD minus control",
        ocd - control,
        tolerance,
        **{"calibrated": True, **more, "note": note},
    )


def reversal_claims(attempt: Reproduction) -> Iterator[Claim]:
    flexible, habitual = both(attempt, habits=False), both(attempt, habits=True)
    doubt = "Transition uncertainty brings indecision and doubt."
    yield contrast(
        "Indecision",
        doubt,
        "policy entropy, trials 4 to 10, no habits",
        [r["indecision"][EARLY].mean(0) for r in flexible],
        above(0.3),
    )
    yield contrast(
        "Switching",
        doubt,
        "rate of switching cue, trials 4 to 10, no habits",
        [switches(r)[EARLY].mean(0) for r in flexible],
        above(0.1),
    )
    stuck, unstuck = ([(r["choice"][LATE] == 0).mean(0) for r in runs] for runs in (habitual, flexible))
    yield contrast(
        "Habits",
        "Habits override goals.",
        "share of trials 51 to 60 on the old cue",
        stuck,
        above(0.3),
        note=f"Without habits: {unstuck[0].mean():.2f} and {unstuck[1].mean():.2f}. "
        "The contrast needs a = 1 and an early reversal.",
    )
    early, late = (switches(habitual[1])[span].mean(0) for span in (EARLY, LATE))
    yield Claim(
        "Exploration, then habit",
        "Exploration comes early, and habit once the task is familiar (recalled from the main text, unverified).",
        "OCD switch rate, trials 51 to 60 minus trials 4 to 10",
        late - early,
        below(-0.05),
        calibrated=True,
        note=f"From {early.mean():.2f} to {late.mean():.2f}.",
    )
    yield contrast(
        "Over-response",
        "Feedback is over-weighted.",
        "shift of the belief about the context within a trial, trials 4 to 10",
        [r["belief_shift"][EARLY].mean(0) for r in flexible],
        above(0.05),
        caveat="This holds within a trial only; across trials the OCD agent learns less.",
    )


def checking_claims(attempt: Reproduction) -> Iterator[Claim]:
    runs = both(attempt, habits=False)
    opening = " and ".join(f"{(run['choice'][0] == CHECK).mean():.2f}" for run in runs)
    yield contrast(
        "Excess checking",
        "Transition uncertainty brings excess checking.",
        "share of trials 17 to 32 that open with a check",
        [(run["choice"][SECOND_HALF] == CHECK).mean(0) for run in runs],
        above(0.3),
        note=f"On trial 1: {opening}.",
    )
    yield contrast(
        "Cost",
        "Checking is costly (implied by the design).",
        "rewards a trial, trials 17 to 32",
        [r["rewards"][SECOND_HALF].mean(0) for r in runs],
        below(-0.3),
    )


def by_group(title: str, ylabel: str, series: list[np.ndarray], ylim: Any = (-0.05, 1.05)) -> Panel:
    return Panel(
        title, "trial", ylabel, [mean_line(own * 1.0, name) for name, own in zip(GROUPS, series, strict=True)], ylim
    )


def reversal_figures(attempt: Reproduction) -> Iterator[Figure]:
    flexible, habitual = both(attempt, habits=False), both(attempt, habits=True)
    stuck = [(attempt.once(group, b, True)["choice"][LATE] == 0).mean() for b in PERSISTENCES]
    yield Figure(
        "Reversal",
        "The right cue changes after trial 10. The OCD agent is undecided early on and, once habits form, stays with "
        "the old cue; late is trials 51 to 60. Means of 300 agents, with one standard deviation.",
        [
            by_group("Without habits", "share on the old cue", [run["choice"] == 0 for run in flexible]),
            by_group("With habits", "share on the old cue", [run["choice"] == 0 for run in habitual]),
            by_group(
                "Indecision, without habits", "policy entropy (nats)", [run["indecision"] for run in flexible], None
            ),
            Panel(
                "Habit is not monotone in b",
                "believed persistence, b",
                "late share on the old cue",
                [line(PERSISTENCES, stuck)],
                (-0.05, 1.05),
            ),
        ],
        columns=2,
    )


def checking_figures(attempt: Reproduction) -> Iterator[Figure]:
    runs = both(attempt, habits=False)
    late = [(attempt.once(group, b, False)["choice"][SECOND_HALF] == CHECK).mean() for b in PERSISTENCES]
    yield Figure(
        "Checking",
        "The context never changes. The control soon stops checking; the OCD agent goes on, and earns half as much. "
        "Means of 300 agents, with one standard deviation.",
        [
            by_group("Checking", "share that open with a check", [run["choice"] == CHECK for run in runs]),
            by_group("Its cost", "rewards a trial", [run["rewards"] for run in runs], (-0.1, 2.1)),
            Panel(
                "Late checking",
                "believed persistence, b",
                "share of trials 17 to 32",
                [line(PERSISTENCES, late)],
                (-0.05, 1.05),
            ),
        ],
    )
