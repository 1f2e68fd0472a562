"""A search for the modes of a density in a few dimensions, which shares nothing with the grid that it checks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

LogDensity = Callable[[Float[np.ndarray, "point axis"], Int[np.ndarray, " point"]], Float[np.ndarray, " point"]]
"""At points of the continuous axes, each with the number of a joint discrete state."""

STRIDES = np.array([1 / 16, 1 / 4, 1, 4, -1 / 16, -1 / 4, -1, -4])
SWEEPS = 30
FIRST_STEP = 0.002
"""Of the prior's spread: small, so that a start climbs the nearest peak and not the highest."""
DECADES_SCATTERED = 6
DISTANCES = 2.0 ** np.arange(-44, 28)
MOST_MEASURED = 192
LEAST_LOG_SHARE = -16.0


class Modes(NamedTuple):
    """The heaviest first. A width is how far the log density takes to fall by a half, on each side."""

    places: Float[np.ndarray, "mode axis"]
    narrow: Float[np.ndarray, "mode axis"]
    wide: Float[np.ndarray, "mode axis"]


class Climbers(NamedTuple):
    places: Float[np.ndarray, "start axis"]
    states: Int[np.ndarray, " start"]
    heights: Float[np.ndarray, " start"]

    def taken(self, chosen: np.ndarray) -> Climbers:
        return Climbers(*(part[chosen] for part in self))


def along(density: LogDensity, climbers: Climbers, axis: int, places: np.ndarray) -> np.ndarray:
    """(start, place): the log density with one coordinate moved."""
    points = np.repeat(climbers.places, places.shape[1], axis=0)
    points[:, axis] = places.ravel()
    return density(points, climbers.states.repeat(places.shape[1])).reshape(places.shape)


def climbed(density: LogDensity, climbers: Climbers, spreads: np.ndarray, limits: np.ndarray) -> Climbers:
    """Along one axis at a time, with no derivative, so that kinks and cliffs do no harm."""
    places, _, heights = climbers
    steps, rows = np.tile(FIRST_STEP * spreads, (len(places), 1)), np.arange(len(places))
    for axis in [*range(len(spreads))] * SWEEPS:
        tried = (places[:, [axis]] + steps[:, [axis]] * STRIDES).clip(*limits[axis])
        found = along(density, climbers, axis, tried)
        best = found.argmax(1)
        is_higher = found[rows, best] > heights
        places[is_higher, axis], heights[is_higher] = tried[rows, best][is_higher], found[rows, best][is_higher]
        steps[:, axis] *= np.where(is_higher, abs(STRIDES[best]), 1 / 16)
    return climbers


def half_widths(density: LogDensity, peaks: Climbers, spreads: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """(side, peak, axis)."""
    widths = np.zeros((2, *peaks.places.shape))
    for side, axis in np.ndindex(2, len(spreads)):
        distances = spreads[axis] * DISTANCES
        places = peaks.places[:, [axis]] + (2 * side - 1) * distances
        has_fallen = along(density, peaks, axis, places.clip(*limits[axis])) < peaks.heights[:, None] - 0.5
        has_fallen |= (places < limits[axis, 0]) | (places > limits[axis, 1]) | (distances == distances[-1])
        widths[side, :, axis] = distances[has_fallen.argmax(1)] / np.sqrt(2)
    return widths


def find_modes(density: LogDensity, draws: np.ndarray, states: int, limits: np.ndarray, starts: int) -> Modes | None:
    """From `draws` of the prior, and from the best of a far wider scatter. None if the density is 0 everywhere."""
    rng = np.random.default_rng(0)
    lower, centre, upper = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
    spreads = np.where(upper > lower, upper - lower, 1.0)
    scatter = centre + spreads * np.sinh(rng.uniform(-1, 1, draws.shape) * DECADES_SCATTERED * np.log(10))
    near_zero = np.sinh(rng.uniform(-5, 5, draws.shape))
    mixed = np.choose(rng.integers(3, size=draws.shape), [draws, scatter, near_zero])
    points = np.concatenate([draws, scatter, near_zero, mixed]).clip(*limits.T)
    numbers = rng.integers(states, size=len(points))
    tried = Climbers(points, numbers, density(points, numbers))
    if not len(possible := np.flatnonzero(tried.heights > -np.inf)):
        return None

    best = possible[np.argsort(-tried.heights[possible])[: starts // 4]]
    chosen = np.r_[best, possible[: starts // 2], rng.choice(possible, starts // 4)]
    peaks = climbed(density, tried.taken(chosen), spreads, limits)
    peaks = peaks.taken(np.argsort(-peaks.heights))
    kinds = np.column_stack([(peaks.places / spreads).round(3), peaks.heights.round(1)])
    distinct = np.sort(np.unique(kinds, axis=0, return_index=True)[1])
    peaks = peaks.taken(distinct[np.unique(np.geomspace(1, len(distinct), MOST_MEASURED).round().astype(int) - 1)])

    widths = half_widths(density, peaks, spreads, limits)
    log_masses = peaks.heights + np.log(widths.sum(0)).sum(1)
    order = np.argsort(-log_masses)[: np.sum(log_masses > log_masses.max() + LEAST_LOG_SHARE)]
    return Modes(peaks.places[order], widths.min(0)[order], widths.max(0)[order])
