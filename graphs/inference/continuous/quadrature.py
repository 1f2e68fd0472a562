"""Integrates a density of up to three dimensions on a grid that is widened and refined until the answer settles."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from graphs.core.arrays import logsumexp
from graphs.core.errors import UnsettledError
from graphs.inference.continuous.axes import Axis, Cells, marginals, quantiles
from graphs.inference.continuous.mode_search import LogDensity, Modes
from graphs.inference.distributions import Weighted

MOST_POINTS, MOST_CELLS = 6_000_000, 100_000
FEWEST_CELLS = {1: 1000, 2: 100, 3: 40}
GROWTH = {1: 2.3, 2: 1.6, 3: 1.35}
TOLERANCE = 3e-4
"""Between two grids, in the log evidence and in any probability. The finer one is the answer."""
LEVELS = np.linspace(0.02, 0.98, 25)
RESOLVED = 0.3
"""A place needs no anchor of its own if its width takes up this much of the axis."""
MOST_ANCHORS = 48
SHARPEST_CLIFF = 1 / 50
FIRST_REACH, WIDENING, MOST_WIDENINGS = 30.0, 100.0, 12
NEGLIGIBLE, MOST_BEYOND = 1e-13, 1e-5


class Integral(NamedTuple):
    """The points of a grid that have any weight."""

    points: Float[np.ndarray, "point axis"]
    states: Int[np.ndarray, " point"]
    weights: Float[np.ndarray, " point"]
    log_total: float
    cells: list[Cells]
    marginals: list[np.ndarray]


def integral(density: LogDensity, axes: list[Axis], counts: list[int], states: int) -> Integral:
    cells = [axis.cells(count) for axis, count in zip(axes, counts, strict=True)]
    numbers, *places = np.indices([states, *counts]).reshape(len(counts) + 1, -1)
    points, logs = np.zeros((len(numbers), len(axes))), np.zeros(len(numbers))
    for axis, (own, place) in enumerate(zip(cells, places, strict=True)):
        points[:, axis] = own.centres[place]
        logs += np.log(own.widths)[place]
    logs += density(points, numbers)
    if not np.isfinite(log_total := float(logsumexp(logs, 0))):
        raise UnsettledError("no cell has a finite density")
    weights = np.exp(logs - log_total)
    kept = weights > NEGLIGIBLE**1.5
    return Integral(points[kept], numbers[kept], weights[kept], log_total, cells, marginals(weights, counts))


def first_axis(modes: Modes, number: int, limits: tuple[float, float]) -> Axis:
    places, narrow, wide = (part[:, number] for part in modes)
    low, high = (places - FIRST_REACH * wide).min(), (places + FIRST_REACH * wide).max()
    axis = Axis(places[:1], wide[:1], max(low, limits[0]), min(high, limits[1]))
    for place, width in zip(np.r_[places, places], np.r_[wide, narrow.clip(SHARPEST_CLIFF * wide)], strict=True):
        if len(axis.centres) < MOST_ANCHORS and axis.density(place) * width < RESOLVED:
            axis = axis.anchored(place, width)
    return axis


def cell_counts(axes: list[Axis], step: float, fewest: float) -> list[int]:
    """They differ between the axes, so that a sum or a difference of two does not fall on a few values."""
    return [int(max(axis.length / step, fewest) * (1 + place / 17)) for place, axis in enumerate(axes)]


def is_affordable(counts: list[int], states: int, share: float = 1.0) -> bool:
    return math.prod(counts) * states <= share * MOST_POINTS and max(counts) <= MOST_CELLS


def scaled(counts: list[int], factor: float) -> list[int]:
    return [int(count * factor) for count in counts]


def framed(density: LogDensity, modes: Modes, states: int, limits: np.ndarray) -> list[Axis]:
    """Axes that hold every mode and both tails, and little else."""
    axes = [first_axis(modes, place, tuple(ends)) for place, ends in enumerate(limits)]
    for widening in range(MOST_WIDENINGS + 1):
        counts = cell_counts(axes, 0.25, FEWEST_CELLS[len(axes)])
        while not is_affordable(counts, states, 1 / 8):
            counts = scaled(counts, 0.9)
        rough = integral(density, axes, counts, states)
        tails = np.array(list(map(Axis.tails, axes, rough.cells, rough.marginals, strict=True)))
        wider = [
            axis.widened(beyond > NEGLIGIBLE, WIDENING ** (1 + widening / 2), tuple(ends))
            for axis, beyond, ends in zip(axes, tails, limits, strict=True)
        ]
        if widening == MOST_WIDENINGS or [axis[2:] for axis in wider] == [axis[2:] for axis in axes]:
            break
        axes = wider
    if tails.max() > MOST_BEYOND:
        raise UnsettledError("the posterior is improper, or reaches beyond the numbers that a computer holds")

    for place, (axis, cells, masses) in enumerate(zip(axes, rough.cells, rough.marginals, strict=True)):
        first, last = np.flatnonzero(masses > NEGLIGIBLE)[[0, -1]]
        ends = np.r_[axis.low, axis.low, cells.centres, axis.high, axis.high][[first, last + 4]]
        around = modes.places[:, place] + np.array([[-3], [3]]) * modes.wide[:, place]
        axis = axis._replace(
            low=max(axis.low, min(ends[0], around.min())), high=min(axis.high, max(ends[1], around.max()))
        )
        lower, median, upper = quantiles(cells, masses, (0.25, 0.5, 0.75))
        is_resolved = min(axis.density(end) for end in (lower, upper)) * (upper - lower) > 2 * RESOLVED
        axes[place] = axis if is_resolved or upper <= lower else axis.anchored(median, (upper - lower) / 2)
    return axes


def refinements(
    density: LogDensity, modes: Modes | None, states: int, limits: np.ndarray, fewest: int | None
) -> Iterator[Integral]:
    """Ever finer grids, of which even the first has a cell for the width of each mode."""
    if modes is None:
        yield from [integral(density, [], [], states)] * 2
        return
    axes = framed(density, modes, states, limits)
    counts, growth = cell_counts(axes, 0.2, fewest or FEWEST_CELLS[len(axes)]), GROWTH[len(axes)]
    while not is_affordable(scaled(counts, growth), states):
        counts = scaled(counts, 0.95)
    for place, axis in enumerate(axes):
        needed = axis.length / (axis.density(modes.places[:, place]) * modes.wide[:, place]).min()
        counts[place] = max(counts[place], math.ceil(needed))
    while is_affordable(counts, states):
        yield integral(density, axes, counts, states)
        counts = scaled(counts, growth)


def gap(values: list[np.ndarray], grids: list[Integral], is_discrete: bool) -> float:
    """The largest difference between two grids in the distribution function of one quantity."""
    coarse, fine = (
        Weighted(None, own[None].astype(float), grid.weights[None], smooth=not is_discrete)
        for own, grid in zip(values, grids, strict=True)
    )
    places = fine.curves[0].inverse(LEVELS)
    return float(abs(coarse.curves[0].at(places) - fine.curves[0].at(places)).max())


def settled(
    grids: Iterator[Integral], gaps: Callable[[Integral, Integral], tuple[float, float]]
) -> tuple[Integral, bool]:
    """The first grid that agrees with the one before it, and whether it does so in the derived quantities too.

    `gaps` gives the largest difference for the sampled sites, and for those that are computed from them.
    """
    before, best, worst = None, None, np.inf
    for grid in grids:
        if before is not None:
            sampled, derived = gaps(before, grid)
            worst = max(sampled, abs(grid.log_total - before.log_total))
            if max(worst, derived) <= TOLERANCE:
                return grid, True
            best = grid if worst <= TOLERANCE else None
        before = grid
    if best is not None:
        return best, False
    raise UnsettledError(
        f"its two finest grids differ by {worst:.2g}" if worst < np.inf else "the posterior has too much fine detail"
    )
