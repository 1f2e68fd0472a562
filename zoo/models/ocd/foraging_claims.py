"""Claims and figures for reversal learning and checking, from the abstract and supplement of Fradkin et al. (2020)."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zoo import Claim, Columns, Figure, Panel, Range, Reproduction, above, below, line, mean_line

GROUPS = {"control": 0.99, "OCD": 0.7}
EARLY, LATE, SECOND_HALF = slice(3, 10), slice(50, 60), slice(16, 32)
CHECK = 3
PERSISTENCES = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.99)
SEARCHED = {
    "b": (0.5, 0.7, 0.85),
    "a": (0.8, 0.9, 1.0),
    "preference": (0.5, 1.0, 2.0, 4.0, 6.0),
    "action_precision": (1.0, 4.0),
}
SETTINGS = pd.DataFrame(itertools.product(*SEARCHED.values()), columns=list(SEARCHED))
AGENTS_A_SETTING = 8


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


class Effect(NamedTuple):
    """A difference between the groups, or with no `is_contrast` something of the OCD agents alone."""

    measure: Callable[[Columns], np.ndarray]
    habits: bool
    is_contrast: bool = True

    def of(self, control: Columns, ocd: Columns) -> np.ndarray:
        return self.measure(ocd) - (self.measure(control) if self.is_contrast else 0)


def on_the_map(attempt: Reproduction, habits: bool) -> list[Columns]:
    """A few agents of each group at every setting, one setting after another."""
    values = {name: column.to_numpy().repeat(AGENTS_A_SETTING) for name, column in SETTINGS.items()}
    numbers = np.tile(np.arange(AGENTS_A_SETTING), len(SETTINGS))
    settings = {"seed": attempt.seed, "method": attempt.method, "numbers": numbers, "habit_learning": habits}
    control = values | {"b": np.full(len(numbers), GROUPS["control"])}
    return [attempt.model.run(**settings, **own) for own in (control, values)]


def searched(attempt: Reproduction, claim: Claim, effect: Effect) -> Claim:
    """If a claim fails under another method than the paper's: whether other values bring it back, on new agents."""
    if claim.is_met or attempt.model.scheme(attempt.method).name == attempt.model.paper.method:
        return claim
    assert isinstance(claim.tolerance, Range)
    sizes = effect.of(*attempt.once(on_the_map, effect.habits)).reshape(len(SETTINGS), -1).mean(1)
    best = SETTINGS.iloc[sizes.argmax() if np.isfinite(claim.tolerance.low) else sizes.argmin()].to_dict()
    fresh = {"seed": attempt.seed + 1, "method": attempt.method, "habit_learning": effect.habits}
    size = effect.of(
        *(attempt.model.run(300, **fresh, **best | {"b": b}) for b in (GROUPS["control"], best["b"]))
    ).mean()
    where = ", ".join(f"{name} = {value:g}" for name, value in best.items())
    held = sum(own in claim.tolerance for own in sizes)
    note = f"It holds at {held} of {len(SETTINGS)} other settings. At the best ({where}) new agents give {size:.2f}."
    return replace(claim, note=f"{claim.note} {note}", returns_at=where if size in claim.tolerance else "")


def between_groups(
    attempt: Reproduction, name: str, paper: str, statistic: str, effect: Effect, tolerance: Range, **more: Any
) -> Claim:
    pair = list(map(effect.measure, both(attempt, effect.habits)))
    return searched(attempt, contrast(name, paper, statistic, pair, tolerance, **more), effect)


def on_old_cue(run: Columns) -> np.ndarray:
    return (run["choice"][LATE] == 0).mean(0)


def reversal_claims(attempt: Reproduction) -> Iterator[Claim]:
    doubt = "Transition uncertainty brings indecision and doubt."
    yield between_groups(
        attempt,
        "Indecision",
        doubt,
        "policy entropy, trials 4 to 10, no habits",
        Effect(lambda run: run["indecision"][EARLY].mean(0), habits=False),
        above(0.3),
    )
    yield between_groups(
        attempt,
        "Switching",
        doubt,
        "rate of switching cue, trials 4 to 10, no habits",
        Effect(lambda run: switches(run)[EARLY].mean(0), habits=False),
        above(0.1),
    )
    control, ocd = (on_old_cue(run).mean() for run in both(attempt, habits=False))
    yield between_groups(
        attempt,
        "Habits",
        "Habits override goals.",
        "share of trials 51 to 60 on the old cue",
        Effect(on_old_cue, habits=True),
        above(0.3),
        note=f"Without habits: {control:.2f} and {ocd:.2f}. The contrast needs a = 1 and an early reversal.",
    )
    settling = Effect(
        lambda run: switches(run)[LATE].mean(0) - switches(run)[EARLY].mean(0), habits=True, is_contrast=False
    )
    habitual = both(attempt, habits=True)
    early, late = (switches(habitual[1])[span].mean() for span in (EARLY, LATE))
    claim = Claim(
        "Exploration, then habit",
        "Exploration comes early, and habit once the task is familiar (recalled from the main text, unverified).",
        "OCD switch rate, trials 51 to 60 minus trials 4 to 10",
        settling.of(*habitual),
        below(-0.05),
        calibrated=True,
        note=f"From {early:.2f} to {late:.2f}.",
    )
    yield searched(attempt, claim, settling)
    yield between_groups(
        attempt,
        "Over-response",
        "Feedback is over-weighted.",
        "shift of the belief about the context within a trial, trials 4 to 10",
        Effect(lambda run: run["belief_shift"][EARLY].mean(0), habits=False),
        above(0.05),
        caveat="This holds within a trial only; across trials the OCD agent learns less.",
    )


def checking_claims(attempt: Reproduction) -> Iterator[Claim]:
    opening = " and ".join(f"{(run['choice'][0] == CHECK).mean():.2f}" for run in both(attempt, habits=False))
    yield between_groups(
        attempt,
        "Excess checking",
        "Transition uncertainty brings excess checking.",
        "share of trials 17 to 32 that open with a check",
        Effect(lambda run: (run["choice"][SECOND_HALF] == CHECK).mean(0), habits=False),
        above(0.3),
        note=f"On trial 1: {opening}.",
    )
    yield between_groups(
        attempt,
        "Cost",
        "Checking is costly (implied by the design).",
        "rewards a trial, trials 17 to 32",
        Effect(lambda run: run["rewards"][SECOND_HALF].mean(0), habits=False),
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
