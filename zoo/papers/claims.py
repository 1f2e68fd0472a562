"""A paper's claims as data, each with a statistic computed now and a verdict against the paper."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from graphs.core.errors import ModelError

VERDICTS = ("reproduced", "partly", "not reproduced")
BASES = ("predicted", "calibrated")
FEWEST_RUNS = 20
COLUMNS = (
    *("model", "claim", "paper", "statistic", "value", "sd", "runs", "tolerance", "verdict", "basis", "method", "note"),
    *("not_counted", "returns_at"),
)


@dataclass(frozen=True)
class Range:
    low: float = -math.inf
    high: float = math.inf

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high

    def __str__(self) -> str:
        if self.low == self.high:
            return f"{self.low:g}"
        if math.isinf(self.low) or math.isinf(self.high):
            return f"≥ {self.low:g}" if math.isinf(self.high) else f"≤ {self.high:g}"
        return f"{self.low:g} to {self.high:g}"


@dataclass(frozen=True)
class Covers:
    """The paper's value must lie among the middle 95% of the runs, each of which has the paper's sample size."""

    published: float

    def __str__(self) -> str:
        return f"the middle 95% of runs cover {self.published:g}"


def covers(published: float) -> Covers:
    return Covers(published)


def above(low: float) -> Range:
    return Range(low=low)


def below(high: float) -> Range:
    return Range(high=high)


def near(centre: float, tolerance: float) -> Range:
    return Range(round(centre - tolerance, 12), round(centre + tolerance, 12))


@dataclass(frozen=True)
class Claim:
    """One statement of a paper, with the statistic that tests it.

    Args:
        name: Such as `Fig. 2B`.
        paper: What the paper says.
        statistic: What is measured, in words.
        measured: One number, or one a run. A range judges their mean, and `covers` their spread.
        tolerance: Where the claim is reproduced.
        partly: Where it is partly so. That must not include an effect in the wrong direction.
        calibrated: Whether our assumptions were chosen to meet it.
        note: Anything else that a reader should know.
        caveat: Why no value could count as more than partly.
        run_under: The method that gave the value, if that is not the one asked for. It counts for no other.
        is_test: False for what could hardly have failed, which is shown and not counted.
        returns_at: For a claim that fails, other values of the parameters at which it holds.
    """

    name: str
    paper: str
    statistic: str
    measured: ArrayLike
    tolerance: Range | Covers
    partly: Range | None = None
    calibrated: bool = False
    note: str = ""
    caveat: str = ""
    run_under: str | None = None
    is_test: bool = True
    returns_at: str = ""

    def __post_init__(self) -> None:
        if not (isinstance(self.tolerance, Range | Covers) and isinstance(self.partly, Range | None)):
            raise ModelError(f"Claim '{self.name}': give each range as zoo.above(x), zoo.below(x) or zoo.near(x, by).")
        if isinstance(self.tolerance, Covers) and np.size(self.measured) < FEWEST_RUNS:
            raise ModelError(f"Claim '{self.name}': zoo.covers needs the values of at least {FEWEST_RUNS} runs.")

    @property
    def spread(self) -> Range:
        return Range(*np.quantile(np.asarray(self.measured, float), (0.025, 0.975)))

    @property
    def is_met(self) -> bool:
        if isinstance(self.tolerance, Covers):
            return self.tolerance.published in self.spread
        return self.value in self.tolerance

    @property
    def remarks(self) -> str:
        failed = int(np.isnan(np.asarray(self.measured, float)).sum())
        remarks = [f"{failed} of {np.size(self.measured)} runs gave no number."] * bool(failed)
        if self.verdict == VERDICTS[1] and not self.is_met:
            remarks.append(f"Partly, since {self.value:.3g} lies within the wider range only.")
        if isinstance(self.tolerance, Covers):
            remarks.append(f"They span {self.spread.low:.3g} to {self.spread.high:.3g}.")
        return " ".join(filter(None, (*remarks, self.caveat, self.note)))

    @property
    def value(self) -> float:
        return float(np.mean(np.asarray(self.measured)))

    @property
    def verdict(self) -> str:
        if self.is_met:
            return VERDICTS[1] if self.caveat else VERDICTS[0]
        return VERDICTS[1] if self.partly and self.value in self.partly else VERDICTS[2]


def table(model: str, method: str, claims: Iterable[Claim]) -> pd.DataFrame:
    rows = [
        {
            "model": model,
            "claim": claim.name,
            "paper": claim.paper,
            "statistic": claim.statistic,
            "value": claim.value,
            "sd": float(np.std(np.asarray(claim.measured), ddof=1)) if np.size(claim.measured) > 1 else np.nan,
            "runs": np.size(claim.measured),
            "tolerance": f"{claim.tolerance}" + (f"; partly: {claim.partly}" if claim.partly else ""),
            "verdict": claim.verdict,
            "basis": BASES[bool(claim.calibrated)],
            "method": method,
            "note": claim.remarks,
            "not_counted": why_not_counted(claim, method),
            "returns_at": claim.returns_at,
        }
        for claim in claims
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def why_not_counted(claim: Claim, method: str) -> str:
    if claim.run_under not in (None, method):
        return f"run under {claim.run_under}"
    return "" if claim.is_test else "no test"


def counts(claims: pd.DataFrame) -> pd.DataFrame:
    """Of the verdicts that count, by model, method and basis."""
    counted = claims[claims["not_counted"] == ""].groupby(["model", "method", "basis"], sort=False)["verdict"]
    return counted.value_counts().unstack(fill_value=0).reindex(columns=list(VERDICTS), fill_value=0)
