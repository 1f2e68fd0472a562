"""Posteriors over one continuous quantity."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from graphs.core.arrays import Array, float64
from graphs.core.errors import ModelError

BISECTIONS = 80


@dataclass(frozen=True)
class Continuous(ABC):
    """Each summary is a number, or a Series with one entry a case or step when there is an `index`."""

    index: pd.Index | None

    @abstractmethod
    def moments(self) -> tuple[Array, Array]:
        """Means and variances."""

    @abstractmethod
    def cdf(self, values: Array) -> Array: ...

    def invert(self, probability: float) -> Array:
        mean, variance = self.moments()
        # By Cantelli's inequality the quantile lies within this many standard deviations.
        reach = np.sqrt(variance / min(probability, 1 - probability))
        low, high = mean - reach, mean + reach
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            enough = self.cdf(middle) >= probability
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return high

    def labelled(self, values: Array) -> Any:
        return values.item() if self.index is None else pd.Series(values, self.index)

    @property
    def mean(self) -> Any:
        return self.labelled(self.moments()[0])

    @property
    def variance(self) -> Any:
        return self.labelled(self.moments()[1])

    @property
    def sd(self) -> Any:
        return self.variance**0.5

    def quantile(self, probability: float) -> Any:
        if not 0 < probability < 1:
            raise ModelError(f"A quantile's probability must lie between 0 and 1, not {probability}.")
        return self.labelled(self.invert(probability))

    def below(self, value: float) -> Any:
        """The probability of this value or less."""
        return self.labelled(self.cdf(np.array([value], dtype=float)))

    def above(self, value: float) -> Any:
        return 1 - self.below(value)

    def summary(self) -> pd.Series | pd.DataFrame:
        columns = {"mean": self.mean, "sd": self.sd} | {f"{p:.0%}": self.quantile(p) for p in (0.05, 0.5, 0.95)}
        return pd.Series(columns) if self.index is None else pd.DataFrame(columns)

    def __repr__(self) -> str:
        return repr(self.summary())


@dataclass(frozen=True, repr=False)
class Mixture(Continuous):
    """A continuous child of discrete parents: one component for each of their states."""

    weights: Array
    """(component, row)."""
    means: Array
    variances: Array
    component_cdf: Any
    """From (row) values to (component, row) probabilities."""
    readings: Array
    """(row) observed values, NaN where there is none."""

    def moments(self) -> tuple[Array, Array]:
        mean = (self.weights * self.means).sum(0)
        variance = (self.weights * (self.variances + (self.means - mean) ** 2)).sum(0)
        unseen = np.isnan(self.readings)
        return np.where(unseen, mean, self.readings), np.where(unseen, variance, 0.0)

    @float64
    def cdf(self, values: Array) -> Array:
        values = np.broadcast_to(values, self.readings.shape)
        mixed = (self.weights * np.asarray(self.component_cdf(values))).sum(0)
        return np.where(np.isnan(self.readings), mixed, values >= self.readings)


@dataclass(frozen=True, repr=False)
class Weighted(Continuous):
    """Weighted points as (row, point): samples, or the centres of cells if `smooth`."""

    points: Array
    weights: Array
    smooth: bool = False

    def moments(self) -> tuple[Array, Array]:
        mean = np.einsum("rp,rp->r", self.weights, self.points)
        return mean, np.einsum("rp,rp->r", self.weights, (self.points - mean[:, None]) ** 2)

    def _curves(self) -> Iterator[tuple[Array, Array]]:
        """For each row, the distinct points and the probability up to each; a cell's mass lies around its centre."""
        for points, weights in zip(self.points, self.weights, strict=True):
            distinct, place = np.unique(points, return_inverse=True)
            mass = np.bincount(place, weights)
            yield distinct, np.cumsum(mass) - self.smooth * mass / 2

    def cdf(self, values: Array) -> Array:
        values = np.broadcast_to(values, len(self.points))
        if not self.smooth:
            return np.einsum("rp,rp->r", self.weights, self.points <= values[:, None])
        return np.array(
            [np.interp(x, *curve, left=0, right=1) for x, curve in zip(values, self._curves(), strict=True)]
        )

    def invert(self, probability: float) -> Array:
        if self.smooth:
            return np.array([np.interp(probability, up_to, points) for points, up_to in self._curves()])
        return np.array(
            [points[min(np.searchsorted(up_to, probability), len(points) - 1)] for points, up_to in self._curves()]
        )
