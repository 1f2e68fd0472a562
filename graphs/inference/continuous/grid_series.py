"""`exact` on a series: the grid filter is widened and refined until a second grid gives the same answer."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphs.core.errors import UnsettledError
from graphs.declare.sites import Site
from graphs.inference.continuous.axes import Axis, Cells, dimensions, marginals, quantiles
from graphs.inference.continuous.belief import MOST_NAN
from graphs.inference.continuous.grid_filter import most_cells_along

TOLERANCE = 2e-3
"""Between two grids, in each step's log predictive density and in bounded statistics of each belief."""
MOST_BEYOND = 1e-9
MOST_ATTEMPTS = 12
FEWER_CELLS, FURTHER = 0.85, 1.5
"""The second grid's, against the first."""
GROWTH = {1: 2.6, 2: 1.5, 3: 1.25}
BULK = (0.05, 0.95)
REACH_IN_SDS, LEAST_WIDTH = 8.0, 1e-9

Run = Callable[[list[Cells]], Any]
"""The filter on a grid with these axes."""


def around(intervals: np.ndarray, low: float, high: float) -> Axis:
    """Nearly even where these intervals lie."""
    lows, highs = intervals
    centre = (lows.min() + highs.max()) / 2
    return Axis(
        np.array([centre]), np.array([max(highs.max() - lows.min(), LEAST_WIDTH * (1 + abs(centre)))]), low, high
    )


def pilot_axes(state: Mapping[str, Site], pilot: Any) -> tuple[list[Axis], list[tuple[float, float]]]:
    """Where a particle filter finds the state, with room to spare; and each axis's bounds."""
    axes, limits = [], []
    for name, site in state.items():
        if site.discrete:
            continue
        points = pilot.points[name].reshape(*pilot.filtered.shape, -1)
        is_sound = np.isfinite(pilot.filtered).all(1) & np.isfinite(points).all((1, 2))
        for place, first in enumerate(pilot.first_points[name].reshape(len(pilot.first), -1).T):
            own, ends = points[is_sound, :, place], np.quantile(first, BULK)[:, None]
            before, after = (
                np.quantile(own, BULK, axis=1, weights=weights[is_sound], method="inverted_cdf") if len(own) else ends
                for weights in (pilot.predicted, pilot.filtered)
            )
            lows, highs = np.hstack([ends, before, after])
            reach = REACH_IN_SDS * (highs - lows) / 3 + LEAST_WIDTH * (1 + abs(lows))
            low, high = np.clip([((lows + highs) / 2 - reach).min(), ((lows + highs) / 2 + reach).max()], *site.bounds)
            axis = around(after, low, high)
            least = np.median(before[1] - before[0]) / 100 if np.ptp(after) == 0 else 0.0
            axes.append(axis._replace(widths=axis.widths.clip(least)))
            limits.append(site.bounds)
    return axes, limits


def bulks(cells: Cells, masses: np.ndarray) -> np.ndarray:
    """(end, step)."""
    return np.array([quantiles(cells, own, BULK) for own in masses]).T


def beliefs_of(result: Any) -> np.ndarray:
    return np.vstack([result.filtered, *([] if result.smoothed is None else [result.smoothed])])


def disagreement(results: list[Any], grids: list[list[Cells]], states: int) -> float:
    """Moments would not do, since a heavy tail has none."""
    by_axis = [
        marginals(beliefs_of(own), [len(c.centres) for c in cells]) for own, cells in zip(results, grids, strict=True)
    ]
    statistics = [
        [own.log_predictive, beliefs_of(own).reshape(len(beliefs_of(own)), states, -1).sum(2)] for own in results
    ]
    for place, cells in enumerate(grids[0]):
        low, high = bulks(cells, by_axis[0][place])[..., None]
        for found, grid, masses in zip(statistics, grids, by_axis, strict=True):
            scores = (grid[place].centres - (low + high) / 2) / (high - low).clip(1e-300) * 2
            found += [(masses[place] * np.tanh(scores + shift)).sum(1) for shift in (-1, 0, 1)]
    with np.errstate(invalid="ignore"):
        return max(np.nan_to_num(abs(a - b), nan=np.inf).max() for a, b in zip(*statistics, strict=True))


def settled(run: Run, state: Mapping[str, Site], pilot: Any, count: int) -> Any:
    """A result that is impossible or NaN is handed back as it is."""
    if not dimensions(state):
        return run([])
    (axes, limits), most = pilot_axes(state, pilot), most_cells_along(state)
    widenings, reason = 0, "the state reaches beyond every grid"
    for _ in range(MOST_ATTEMPTS):
        cells, counts = [axis.cells(count) for axis in axes], [count] * len(axes)
        result = run(cells)
        is_possible = np.isfinite(result.log_predictive).all()
        if np.nanmax(result.health["nan"]) > MOST_NAN or (not is_possible and widenings > 2):
            return result
        everything = marginals(np.vstack([result.first, result.predicted, beliefs_of(result)]), counts)
        beyond = [axis.tails(own, masses) for axis, own, masses in zip(axes, cells, everything, strict=True)]
        wider = [
            axis.widened((tails > MOST_BEYOND) | ~is_possible, 2.0 ** (2**widenings), ends)
            for axis, tails, ends in zip(axes, beyond, limits, strict=True)
        ]
        if [axis[2:] for axis in wider] != [axis[2:] for axis in axes]:
            if widenings == 7:
                break
            axes, widenings = wider, widenings + 1
            continue
        if not is_possible:
            return result

        other = [
            axis.widened(np.ones(2), FURTHER, ends).cells(int(FEWER_CELLS * count))
            for axis, ends in zip(axes, limits, strict=True)
        ]
        gap = disagreement([result, run(other)], [cells, other], len(result.first) // count ** len(axes))
        if gap <= TOLERANCE:
            return result._replace(health=result.health | {"coarse": np.zeros_like(result.health["coarse"])})
        reason = f"its two finest grids differ by {gap:.2g}"
        filtered = marginals(result.filtered, counts)
        framed = [
            around(bulks(own, masses), axis.low, axis.high)
            for axis, own, masses in zip(axes, cells, filtered, strict=True)
        ]
        has_moved = any(
            not 0.5 < (new.widths / old.widths).item() < 2 or abs(new.centres - old.centres) > old.widths / 2
            for new, old in zip(framed, axes, strict=True)
        )
        if not has_moved and count >= most:
            break
        axes, count = framed, count if has_moved else min(int(count * GROWTH[len(axes)]), most)
    raise UnsettledError(f"'exact' cannot settle on this model: {reason}. Use the method 'particles', or 'gaussian'.")
