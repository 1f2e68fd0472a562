"""Posteriors over one continuous quantity."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from graphs.core.arrays import Array, float64
from graphs.core.errors import ModelError

BISECTIONS, CELL_BISECTIONS = 80, 16
SUMMARY_QUANTILES = (0.05, 0.5, 0.95)


@dataclass(frozen=True)
class Continuous(ABC):
    """Each summary is a number, or a Series with one entry a case or step when there is an `index`."""

    index: pd.Index | None

    @abstractmethod
    def moments(self) -> tuple[Float[Array, " row"], Float[Array, " row"]]:
        """Means and variances."""

    @abstractmethod
    def cdf(self, values: Float[Array, " #row"]) -> Float[Array, " row"]: ...

    def invert(self, probability: float) -> Float[Array, " row"]:
        mean, variance = self.moments()
        # By Cantelli's inequality the quantile lies within this many standard deviations.
        reach = np.sqrt(variance / min(probability, 1 - probability))
        low, high = mean - reach, mean + reach
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            enough = self.cdf(middle) >= probability
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return high

    def labelled(self, values: Float[Array, " row"]) -> float | pd.Series:
        return values.item() if self.index is None else pd.Series(values, self.index)

    @property
    def mean(self) -> float | pd.Series:
        mean, _ = self.moments()
        return self.labelled(mean)

    @property
    def variance(self) -> float | pd.Series:
        _, variance = self.moments()
        return self.labelled(variance)

    @property
    def sd(self) -> float | pd.Series:
        return self.variance**0.5

    def quantile(self, probability: float) -> float | pd.Series:
        if not 0 < probability < 1:
            raise ModelError(f"A quantile's probability must lie between 0 and 1, not {probability}.")
        return self.labelled(self.invert(probability))

    def below(self, value: float) -> float | pd.Series:
        """The probability of this value or less."""
        return self.labelled(self.cdf(np.array([value], dtype=float)))

    def above(self, value: float) -> float | pd.Series:
        return 1 - self.below(value)

    def summary(self) -> pd.Series | pd.DataFrame:
        columns = {"mean": self.mean, "sd": self.sd}
        columns |= {f"{probability:.0%}": self.quantile(probability) for probability in SUMMARY_QUANTILES}
        return pd.Series(columns) if self.index is None else pd.DataFrame(columns)

    def __repr__(self) -> str:
        return repr(self.summary())


@dataclass(frozen=True, repr=False)
class Mixture(Continuous):
    """A continuous child of discrete parents: one component for each of their states."""

    weights: Float[Array, "component row"]
    means: Float[Array, "component row"]
    variances: Float[Array, "component row"]
    component_cdf: Callable[[Float[Array, " row"]], Float[Array, "component row"]]
    readings: Float[np.ndarray, " row"]
    """Observed values, NaN where there is none."""

    def moments(self) -> tuple[Float[Array, " row"], Float[Array, " row"]]:
        mean = (self.weights * self.means).sum(0)
        variance = (self.weights * (self.variances + (self.means - mean) ** 2)).sum(0)
        unseen = np.isnan(self.readings)
        return np.where(unseen, mean, self.readings), np.where(unseen, variance, 0.0)

    @float64
    def cdf(self, values: Float[Array, " #row"]) -> Float[Array, " row"]:
        values = np.broadcast_to(values, self.readings.shape)
        mixed = (self.weights * np.asarray(self.component_cdf(values))).sum(0)
        return np.where(np.isnan(self.readings), mixed, values >= self.readings)


class Curve:
    """The distribution function of weighted points. If they are `smooth`, each one's mass lies around it."""

    def __init__(self, points: Float[Array, " point"], weights: Float[Array, " point"], smooth: bool) -> None:
        self.points, inverse = np.unique(points[weights > 0], return_inverse=True)
        mass = np.bincount(inverse, weights[weights > 0])
        self.cumulative, self.smooth = np.cumsum(mass), smooth and len(mass) > 1
        if self.smooth:
            # Euler and Maclaurin's correction, and cubic pieces below, make a few cells an SD enough.
            cumulative = self.cumulative - mass / 2 - np.gradient(mass).clip(-3 * mass, 3 * mass) / 12
            self.cumulative = np.maximum.accumulate(cumulative).clip(0, 1)

    def at(self, values: Any) -> np.ndarray:
        if not self.smooth:
            return np.r_[0.0, self.cumulative][np.searchsorted(self.points, values, side="right")]
        with np.errstate(all="ignore"):
            inside = self.pieces(np.clip(values, *self.points[[0, -1]]))
        return np.where(values < self.points[0], 0.0, np.where(values > self.points[-1], 1.0, inside))

    @cached_property
    def pieces(self) -> Any:
        from scipy.interpolate import PchipInterpolator

        return PchipInterpolator(self.points, self.cumulative)

    def inverse(self, levels: Any) -> np.ndarray:
        above = np.searchsorted(self.cumulative, levels).clip(max=len(self.points) - 1)
        low, high = self.points[(above - 1).clip(0)], self.points[above]
        for _ in range(CELL_BISECTIONS if self.smooth else 0):
            middle = (low + high) / 2
            is_enough = self.at(middle) >= levels
            low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
        return high


@dataclass(frozen=True, repr=False)
class Weighted(Continuous):
    """Weighted points: samples, or the centres of cells if `smooth`."""

    points: Float[Array, "row point"]
    weights: Float[Array, "row point"]
    smooth: bool = False

    def moments(self) -> tuple[Float[Array, " row"], Float[Array, " row"]]:
        mean = np.einsum("rp,rp->r", self.weights, self.points)
        return mean, np.einsum("rp,rp->r", self.weights, (self.points - mean[:, None]) ** 2)

    @cached_property
    def curves(self) -> list[Curve]:
        return [Curve(*row, self.smooth) for row in zip(self.points, self.weights, strict=True)]

    def cdf(self, values: Float[Array, " #row"]) -> Float[Array, " row"]:
        values = np.broadcast_to(values, len(self.points))
        if not self.smooth:
            return np.einsum("rp,rp->r", self.weights, self.points <= values[:, None])
        return np.array([curve.at(value) for value, curve in zip(values, self.curves, strict=True)])

    def invert(self, probability: float) -> Float[Array, " row"]:
        return np.array([curve.inverse(probability) for curve in self.curves])
