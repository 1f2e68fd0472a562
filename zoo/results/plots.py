"""Draws figures that are given as data."""

import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from graphs.drawing.style import PALETTE, log_axis, styled
from zoo.results.figures import Figure, Layer, Panel

PANEL_WIDTH, PANEL_HEIGHT = 3.5, 2.45
DASHES = ("-", (0, (5, 1.5)), (0, (1.5, 1)), "-.", (0, (3, 1, 1, 1, 1, 1)))
MARKERS = "o^sDv"
MANY_POINTS = 300
BAR_GROUP_WIDTH = 0.8
SHRINK_LABELS_ABOVE, SLANT_LABELS_ABOVE = 44, 52
"""In characters along the horizontal axis."""
KEY_CHARACTERS, NAME_WIDTH = 40, 22
ROW_HEIGHT, LINE_HEIGHT = 0.3, 0.125


def wrapped(name: object) -> str:
    """A name breaks only between its words, or after a colon."""
    return textwrap.fill(re.sub(r":(?=\S)", ": ", str(name)), NAME_WIDTH, break_long_words=False)


def row_height(names: Any) -> float:
    return max([ROW_HEIGHT, *(LINE_HEIGHT * (wrapped(name).count("\n") + 1.5) for name in names)])


def draw_layer(axes: Axes, layer: Layer, number: int, among: list[Layer]) -> None:
    """Lines differ in dashes and points in shape as well as in colour."""
    colour = PALETTE[number % len(PALETTE)]
    rank = [other is layer for other in among].index(True)
    if layer.kind == "heat":
        x, by_level = np.asarray(layer.x), np.transpose(layer.y)
        extent = (x[0] - 0.5, x[-1] + 0.5, -0.5, len(by_level) - 0.5)
        axes.imshow(
            by_level, cmap="Greys", vmin=0, vmax=1, origin="lower", aspect="auto", extent=extent, interpolation="none"
        )
    elif layer.kind == "points":
        size = 9 if len(layer.x) < MANY_POINTS else 5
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
    elif layer.kind == "intervals":
        rows, ends = np.arange(len(layer.x)) + 0.25 * (rank - (len(among) - 1) / 2), np.asarray(layer.spread)
        axes.hlines(rows, *ends.T, color=colour, linewidth=1.6)
        axes.plot(layer.y, rows, MARKERS[rank % len(MARKERS)], color=colour, markersize=4.5, label=layer.label)
        axes.set_yticks(range(len(layer.x)), list(map(wrapped, layer.x)), size=7.5)
        axes.set_ylim(len(layer.x) - 0.4, -0.6)
        if (ends < 0).any():
            axes.axvline(0, color="black", linewidth=0.6)
    elif layer.kind == "bars":
        width, places = BAR_GROUP_WIDTH / len(among), np.arange(len(layer.x))
        centres = places - BAR_GROUP_WIDTH / 2 + (rank + 0.5) * width
        axes.bar(centres, layer.y, width, yerr=layer.spread, color=colour, label=layer.label)
        longest = max(len(line) for name in layer.x for line in str(name).splitlines())
        characters = longest * len(places)
        look: dict[str, Any] = {"size": 7.5}
        if characters > SLANT_LABELS_ABOVE:
            look |= {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        elif characters > SHRINK_LABELS_ABOVE:
            look["size"] = 6.5
        axes.set_xticks(places, list(map(str, layer.x)), **look)
        axes.axhline(0, color="black", linewidth=0.6)
    else:
        axes.plot(layer.x, layer.y, color=colour, linestyle=DASHES[rank % len(DASHES)], label=layer.label)
        if layer.spread is not None:
            middle, spread = np.asarray(layer.y), np.asarray(layer.spread)
            low, high = middle - spread, middle + spread
            axes.fill_between(layer.x, low, high, color=colour, alpha=0.15, linewidth=0)


def draw_panel(axes: Axes, panel: Panel, with_key: bool) -> None:
    for number, layer in enumerate(panel.layers):
        draw_layer(axes, layer, number, [other for other in panel.layers if other.kind == layer.kind])
    if panel.levels:
        axes.set_yticks(range(len(panel.levels)), panel.levels, size=7.5)
    for name in panel.log:
        axes.set(**{f"{name}scale": "log"})
        log_axis(getattr(axes, f"{name}axis"))
    # After the scales, since it freezes the limits.
    axes.set(xlabel=panel.xlabel, ylabel=panel.ylabel, ylim=panel.ylim)
    _, labels = axes.get_legend_handles_labels()
    entry_width = max(map(len, labels), default=0) + 4
    columns = max(1, min(len(labels), KEY_CHARACTERS // entry_width))
    rows = math.ceil(len(labels) / columns)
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


def _key_entries(layers: Sequence[Layer]) -> list[tuple[str, str]]:
    return [(layer.kind, layer.label) for layer in layers]


def plot(figure: Figure, enlarged: bool = True) -> Canvas:
    """A single panel is `enlarged`, unless it is to stand beside others."""
    columns = max(1, min(figure.columns, len(figure.panels)))
    rows = max(1, math.ceil(len(figure.panels) / columns))
    with styled():
        scale = 1.4 if len(figure.panels) == 1 and enlarged else 1.0
        listed = (layer.x for panel in figure.panels for layer in panel.layers if layer.kind == "intervals")
        height = max((len(names) * row_height(names) + 0.8 for names in listed), default=PANEL_HEIGHT)
        if any(layer.kind != "intervals" for panel in figure.panels for layer in panel.layers):
            height = max(height, PANEL_HEIGHT)
        canvas = Canvas(figsize=(PANEL_WIDTH * columns * scale, height * rows * scale + 0.3), layout="constrained")
        for place, panel in enumerate(figure.panels):
            left = figure.panels[place - 1].layers if place % columns else ()
            repeated = _key_entries(left) == _key_entries(panel.layers)
            draw_panel(canvas.add_subplot(rows, columns, place + 1), panel, with_key=not repeated)
    return canvas
