"""The plot of a comparison: each method's error by node, and its error against its time."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from graphs.drawing.style import PALETTE, log_axis, save, styled

if TYPE_CHECKING:
    from graphs.comparison.compare import Comparison

MOST_NODES_SHOWN = 40
MARKERS = "osD^vP*X"
SMALLEST_SHOWN = 1e-6
ERROR_LIMITS = (SMALLEST_SHOWN / 2, 1.5)


def draw_comparison(comparison: Comparison, path: str | os.PathLike[str] | None = None) -> Figure:
    errors = comparison.by_node["max_error"].unstack("method", sort=False).clip(lower=SMALLEST_SHOWN)
    by_largest_error = errors.max(axis=1).sort_values(kind="stable").index
    worst = errors.loc[by_largest_error[-MOST_NODES_SHOWN:]]
    with styled():
        figure = Figure(figsize=(8.4, max(3.0, 1.4 + 0.2 * len(worst))), layout="constrained")
        by_node, by_time = figure.subplots(1, 2, width_ratios=[3, 2])
        for index, (method, row) in enumerate(comparison.iterrows()):
            look: dict[str, Any] = {
                "marker": MARKERS[index % len(MARKERS)],
                "color": PALETTE[index % len(PALETTE)],
                "linestyle": "",
            }
            label = f"{method} (not converged)" if row["converged"] in (False, np.False_) else method
            by_time.plot(row["seconds"], max(row["max_error"], SMALLEST_SHOWN), label=label, **look)
            if method in worst and method != comparison.reference:
                by_node.plot(worst[method], np.arange(len(worst)), markersize=5, alpha=0.85, **look)
        measure = f"largest error against {comparison.reference} (at least {SMALLEST_SHOWN:g} shown)"
        title = "By node" if len(worst) == len(errors) else f"The worst {len(worst)} of {len(errors)} nodes"
        by_node.set(xscale="log", xlabel=measure, title=title, xlim=ERROR_LIMITS, ylim=(-0.6, len(worst) - 0.39))
        by_node.set_yticks(np.arange(len(worst)), [str(name) for name in worst.index])
        by_node.grid(axis="y", color="#eef1f4")
        by_time.set(xscale="log", yscale="log", xlabel="seconds", ylabel="largest error", title="Overall")
        first_decade = np.floor(np.log10(comparison["seconds"].min() / 1.2))
        last_decade = np.ceil(np.log10(comparison["seconds"].max() * 1.2))
        by_time.set_xlim(10**first_decade, 10**last_decade)
        by_time.set_ylim(*ERROR_LIMITS)
        for axis in (by_node.xaxis, by_time.xaxis, by_time.yaxis):
            log_axis(axis)
        figure.legend(loc="outside lower center", ncols=len(comparison) if len(comparison) <= 5 else 3)
    return save(figure, path)
