"""Axes for grids whose cells are narrow at some places, and widen ever faster away from them.

The cells are equal steps of a smooth map, so sums over them converge as fast as on an even grid, also in heavy tails.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Shaped

from graphs.core.arrays import Array
from graphs.declare.sites import Site

BEND = 3.0
"""Cells grow in proportion to their distance for about this many e-folds, and then faster."""
KNOTS = np.linspace(-17, 17, 1701)
NEWTON_STEPS = 4


class Cells(NamedTuple):
    centres: Float[Array, " cell"]
    widths: Float[Array, " cell"]


class Axis(NamedTuple):
    """From `low` to `high`, with fine cells within about each of the `widths` of each of the `centres`."""

    centres: Float[np.ndarray, " anchor"]
    widths: Float[np.ndarray, " anchor"]
    low: float
    high: float

    def scores(self, places: np.ndarray | float) -> np.ndarray:
        return (np.asarray(places)[..., None] - self.centres) / self.widths

    def position(self, places: np.ndarray | float) -> np.ndarray:
        return BEND * np.arcsinh(np.arcsinh(self.scores(places)) / BEND).sum(-1)

    def density(self, places: np.ndarray | float) -> np.ndarray:
        scores = self.scores(places)
        return (1 / (self.widths * np.hypot(1, scores) * np.hypot(1, np.arcsinh(scores) / BEND))).sum(-1)

    @property
    def length(self) -> float:
        return float(self.position(self.high) - self.position(self.low))

    def anchored(self, centre: float, width: float) -> Axis:
        return self._replace(centres=np.append(self.centres, centre), widths=np.append(self.widths, width))

    def cells(self, count: int) -> Cells:
        step = self.length / count
        wanted = self.position(self.low) + (np.arange(count) + 0.5) * step
        knots = np.unique(self.centres + self.widths * np.sinh(BEND * np.sinh(KNOTS / BEND))[:, None])
        places = np.interp(wanted, self.position(knots), knots)
        for _ in range(NEWTON_STEPS):
            places -= (self.position(places) - wanted) / self.density(places)
        return Cells(places, step / self.density(places))

    def tails(self, cells: Cells, masses: Float[np.ndarray, "... cell"]) -> np.ndarray:
        """Roughly the most mass beyond each end, if the density falls as a power or faster."""
        distances = abs(np.asarray(cells.centres)[[0, -1], None] - self.centres).min(1)
        outer = masses[..., [0, -1]].reshape(-1, 2).max(0)
        return outer * np.maximum(distances / np.asarray(cells.widths)[[0, -1]], 1)

    def widened(self, sides: np.ndarray, factor: float, limits: tuple[float, float]) -> Axis:
        low, high = self.low, self.high
        if sides[0]:
            low -= (factor - 1) * max(self.centres.min() - low, self.widths.max())
        if sides[1]:
            high += (factor - 1) * max(high - self.centres.max(), self.widths.max())
        return self._replace(low=max(low, limits[0]), high=min(high, limits[1]))


def dimensions(sites: Mapping[str, Site]) -> int:
    return sum(math.prod(site.shape) for site in sites.values() if not site.discrete)


def discrete_states(sites: Mapping[str, Site]) -> int:
    return math.prod(len(site.states) ** math.prod(site.shape) for site in sites.values() if site.discrete)


def discrete_values(sites: Mapping[str, Site]) -> dict[str, Shaped[np.ndarray, "joint_state ..."]]:
    """Each discrete site's value in each of their joint states."""
    discrete = {name: site for name, site in sites.items() if site.discrete}
    counts = [len(site.states) for site in discrete.values() for _ in range(math.prod(site.shape))]
    index = np.indices(counts).reshape(len(counts), math.prod(counts)).T
    places = by_site({name: site.shape for name, site in discrete.items()}, index)
    return {name: np.array(site.states, site.dtype)[places[name]] for name, site in discrete.items()}


def by_site[T: Array](shapes: Mapping[str, tuple[int, ...]], flat: T) -> dict[str, T]:
    """From vectors on the last axis, which hold the sites' numbers one after another."""
    parts, start = {}, 0
    for name, shape in shapes.items():
        parts[name] = flat[..., start : start + math.prod(shape)].reshape((*flat.shape[:-1], *shape))
        start += math.prod(shape)
    return parts  # type: ignore[return-value]


def as_vector(parts: list[Array]) -> Array:
    return jnp.concatenate([jnp.zeros(0), *(jnp.ravel(jnp.asarray(part, float)) for part in parts)])


def continuous_shapes(sites: Mapping[str, Site]) -> dict[str, tuple[int, ...]]:
    return {name: site.shape for name, site in sites.items() if not site.discrete}


def marginals(masses: Float[np.ndarray, "... point"], counts: list[int]) -> list[Float[np.ndarray, "... cell"]]:
    """For each axis of a grid, whose points run through the discrete states slowest and the last axis fastest."""
    grid, places = masses.reshape(*masses.shape[:-1], -1, *counts), range(-len(counts) - 1, 0)
    return [grid.sum(tuple(other for other in places if other != place)) for place in places[1:]]


def quantiles(cells: Cells, masses: Float[np.ndarray, " cell"], levels: tuple[float, ...]) -> np.ndarray:
    return np.interp(levels, masses.cumsum() - masses / 2, cells.centres)
