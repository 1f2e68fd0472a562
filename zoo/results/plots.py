"""Draws figures that are given as data."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from graphs.drawing.style import PALETTE, log_axis, styled
from zoo.results.figures import Figure, Layer, Panel

PANEL_WIDTH, PANEL_HEIGHT = 3.5, 2.45
DASHES = ("-", (0, (5, 1.5)), (0, (1.5, 1)), "-.", (0, (3, 1, 1, 1, 1, 1)))
MARKERS = "o^sDv"


def draw_layer(axes: Axes, layer: Layer, number: int, among: list[Layer]) -> None:
    """Lines differ in dashes and points in shape as well as in colour."""
    colour, rank = PALETTE[number % len(PALETTE)], [own is layer for own in among].index(True)
    if layer.kind == "heat":
        extent = (layer.x[0] - 0.5, layer.x[-1] + 0.5, -0.5, layer.y.shape[1] - 0.5)
        axes.imshow(
            layer.y.T, cmap="Greys", vmin=0, vmax=1, origin="lower", aspect="auto", extent=extent, interpolation="none"
        )
    elif layer.kind == "points":
        size = 9 if len(layer.x) < 300 else 5
        axes.scatter(
            layer.x,
            layer.y,
            size,
            color=colour,
            marker=MARKERS[rank % len(MARKERS)],
            alpha=0.75,
            linewidths=0,
            label=layer.label,
        )
    elif layer.kind == "bars":
        width, places = 0.8 / len(among), np.arange(len(layer.x))
        axes.bar(
            places - 0.4 + (rank + 0.5) * width, layer.y, width, yerr=layer.spread, color=colour, label=layer.label
        )
        longest = max(len(line) for name in layer.x for line in str(name).splitlines())
        slant: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if longest * len(places) > 52 else {}
        axes.set_xticks(places, list(map(str, layer.x)), size=6.5 if 44 < longest * len(places) <= 52 else 7.5, **slant)
        axes.axhline(0, color="black", linewidth=0.6)
    else:
        axes.plot(layer.x, layer.y, color=colour, linestyle=DASHES[rank % len(DASHES)], label=layer.label)
        if layer.spread is not None:
            axes.fill_between(
                layer.x, layer.y - layer.spread, layer.y + layer.spread, color=colour, alpha=0.15, linewidth=0
            )


def draw_panel(axes: Axes, panel: Panel, with_key: bool) -> None:
    for number, layer in enumerate(panel.layers):
        draw_layer(axes, layer, number, [own for own in panel.layers if own.kind == layer.kind])
    if panel.levels:
        axes.set_yticks(range(len(panel.levels)), panel.levels, size=7.5)
    for name in panel.log:
        axes.set(**{f"{name}scale": "log"})
        log_axis(getattr(axes, f"{name}axis"))
    # After the scales, since it freezes the limits.
    axes.set(xlabel=panel.xlabel, ylabel=panel.ylabel, ylim=panel.ylim)
    labels = axes.get_legend_handles_labels()[1]
    columns = max(1, min(len(labels), 40 // (max(map(len, labels), default=0) + 4)))
    rows = -(-len(labels) // columns)
    if labels and with_key:
        # Above the axes, where it cannot hide any data.
        axes.legend(
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=columns,
            borderaxespad=0.1,
            borderpad=0,
            columnspacing=1,
            handletextpad=0.4,
            labelspacing=0.25,
            markerscale=1.6,
        )
    axes.set_title(panel.title, pad=6 + 11 * rows)


def plot(figure: Figure) -> Canvas:
    columns = max(1, min(figure.columns, len(figure.panels)))
    rows = max(1, -(-len(figure.panels) // columns))
    with styled():
        alone = 1.4 if len(figure.panels) == 1 else 1.0
        canvas = Canvas(
            figsize=(PANEL_WIDTH * columns * alone, PANEL_HEIGHT * rows * alone + 0.3), layout="constrained"
        )
        for place, panel in enumerate(figure.panels):
            left = figure.panels[place - 1].layers if place % columns else ()
            repeated = [(own.kind, own.label) for own in left] == [(own.kind, own.label) for own in panel.layers]
            draw_panel(canvas.add_subplot(rows, columns, place + 1), panel, with_key=not repeated)
    return canvas
