"""Paints placed sketches with matplotlib, at one data unit to the point."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, FancyBboxPatch, Patch, PathPatch, Polygon, Rectangle
from matplotlib.path import Path

from graphs.core.arrays import Array
from graphs.drawing.layout import BAR_LENGTH, BAR_ROW, FONT, LINE, SMALL_FONT, Placement, place, text_width
from graphs.drawing.sketch import Glyph, Sketch
from graphs.drawing.style import BLUE, GREEN, GREY, INK, ORANGE, RED, SHADE, styled

MARGIN, PLATE_PAD, CAPTION, KEY_ROW = 10.0, 9.0, 14.0, 20.0
FILLS = {"decision": "#e3f1fb", "utility": "#fdf1d6"}
MARKS: dict[str, dict[str, Any]] = {
    "": {},
    "added": {"edgecolor": GREEN, "linewidth": 2.4},
    "changed": {"edgecolor": ORANGE, "linewidth": 2.4, "linestyle": (0, (4, 1))},
    "removed": {"edgecolor": RED, "linewidth": 1.6, "linestyle": ":"},
}
KEY = {
    "discrete": Glyph("", "chance"),
    "continuous": Glyph("", "signal"),
    "input": Glyph("", "input"),
    "decision": Glyph("", "decision"),
    "utility": Glyph("", "utility"),
    "observed": Glyph("", "chance", observed=True),
    "learned": Glyph("", "chance", learned=True),
} | {mark: Glyph("", "chance", mark=mark) for mark in MARKS if mark}


def outline(glyph: Glyph, centre: Array, size: Array, **style: Any) -> Patch:
    corner = centre - size / 2
    if glyph.bars or glyph.kind == "input":
        return FancyBboxPatch(tuple(corner), size[0], size[1], boxstyle="round,pad=0,rounding_size=5", **style)
    if glyph.kind == "decision":
        return Rectangle(tuple(corner), size[0], size[1], **style)
    if glyph.kind == "utility":
        return Polygon(centre + size / 2 * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]]), **style)
    return Ellipse(tuple(centre), size[0], size[1], **style)


def paint_glyph(axes: Axes, glyph: Glyph, centre: Array, size: Array, identity: str | None = None) -> None:
    style: dict[str, Any] = {"edgecolor": BLUE if glyph.learned else INK, "linewidth": 2.2 if glyph.learned else 1.0}
    fill = SHADE if glyph.observed else FILLS.get(glyph.kind, "white")
    axes.add_artist(outline(glyph, centre, size, facecolor=fill, gid=identity, zorder=3, **(style | MARKS[glyph.mark])))
    if glyph.kind == "signal":
        axes.add_artist(outline(glyph, centre, size - 5, fill=False, edgecolor=INK, linewidth=0.7, zorder=3))
    x, top = centre[0], centre[1] + (LINE * len(glyph.lines) + BAR_ROW * len(glyph.bars)) / 2
    for line in glyph.lines:
        axes.text(x, top - LINE * 0.78, line, ha="center", size=FONT, color=INK, zorder=4)
        top -= LINE
    right = x + size[0] / 2 - 6
    start = right - 22 - BAR_LENGTH
    for state, probability in glyph.bars.items():
        base = top - BAR_ROW * 0.85
        axes.text(start - 3, base, state, ha="right", size=SMALL_FONT, color=INK, zorder=4)
        axes.text(right, base, f"{probability:.2f}", ha="right", size=SMALL_FONT, color=INK, zorder=4)
        for length, colour in ((1.0, "#eef1f4"), (probability, BLUE)):
            axes.add_artist(
                Rectangle((start, base - 0.5), BAR_LENGTH * length, 6.5, color=colour, linewidth=0, zorder=4)
            )
        top -= BAR_ROW


def paint_edge(axes: Axes, spline: Array, tip: Array, informational: bool = False, mark: str = "") -> None:
    style = {"edgecolor": "#4a525c", "linewidth": 0.9, "linestyle": "--" if informational else "-"} | MARKS[mark]
    curve = Path(spline, [Path.MOVETO] + [Path.CURVE4] * (len(spline) - 1))
    axes.add_artist(PathPatch(curve, fill=False, zorder=2, **style))
    across = (tip - spline[-1])[::-1] * np.array([0.36, -0.36])
    head = [tip, spline[-1] + across, spline[-1] - across]
    axes.add_artist(Polygon(head, facecolor=style["edgecolor"], linewidth=0, zorder=2))


def bounds(placement: Placement, names: Iterable[str], with_edges: bool = False) -> Array:
    """The lower left and upper right corners."""
    points = [placement.centres[name] + side * placement.sizes[name] / 2 for name in names for side in (-1, 1)]
    points += [point for spline, _ in placement.routes.values() for point in spline if with_edges]
    return np.array([np.min(points, axis=0), np.max(points, axis=0)])


def paint_plate(axes: Axes, box: Array, label: str, filled: bool) -> Array:
    box = box + np.array([[-PLATE_PAD, -PLATE_PAD - CAPTION], [PLATE_PAD, PLATE_PAD]])
    box[1, 0] = max(box[1, 0], box[0, 0] + text_width(label, 8.5) + 12)
    look: dict[str, Any] = (
        {"facecolor": "#f6f8fa", "edgecolor": SHADE} if filled else {"fill": False, "edgecolor": GREY}
    )
    width, height = box[1] - box[0]
    axes.add_artist(
        FancyBboxPatch(tuple(box[0]), width, height, boxstyle="round,pad=0,rounding_size=7", zorder=1, **look)
    )
    axes.text(box[1, 0] - 6, box[0, 1] + 5, label, ha="right", size=8.5, color=GREY, zorder=4)
    return box


def paint_panel(axes: Axes, sketch: Sketch, panel: int) -> Array:
    placement, glyphs = place(sketch), sketch.glyphs
    for index, (name, glyph) in enumerate(glyphs.items()):
        paint_glyph(axes, glyph, placement.centres[name], placement.sizes[name], f"node-{panel}-{index}")
    for a, b, data in sketch.graph.edges(data=True):
        paint_edge(axes, *placement.routes[a, b], data.get("informational", False), data.get("mark", ""))
    corners = [*bounds(placement, glyphs, with_edges=True)]
    timed = [name for name, glyph in glyphs.items() if glyph.step is not None]
    for step, label in enumerate(sketch.step_labels if timed else ()):
        box = bounds(placement, timed)
        box[:, 0] = bounds(placement, [name for name in timed if glyphs[name].step == step] or timed)[:, 0]
        corners += [*paint_plate(axes, box, label, filled=True)]
    painted: list[tuple[set[str], Array]] = []
    for label, members in sorted(sketch.plates.items(), key=lambda plate: len(plate[1])):
        inside = np.concatenate([bounds(placement, members), *(box for held, box in painted if held <= set(members))])
        painted.append((set(members), paint_plate(axes, np.array([inside.min(0), inside.max(0)]), label, filled=False)))
        corners += [*painted[-1][1]]
    box = np.array([np.min(corners, axis=0), np.max(corners, axis=0)])
    if sketch.outer_plate:
        box = paint_plate(axes, box, sketch.outer_plate, filled=False)
    if sketch.title:
        axes.text(box[0, 0], box[1, 1] + 8, sketch.title, size=11, weight="bold", color=INK)
        box[1] = max(box[1, 0], box[0, 0] + 1.15 * text_width(sketch.title, 11)), box[1, 1] + 22
    return box + np.array([[-MARGIN], [MARGIN]])


def paint_key(axes: Axes, glyphs: list[Glyph], edge_marks: set[str], width: float) -> float:
    """Explains the looks that occur, if there is more than one; returns the height taken."""
    present = {glyph.kind for glyph in glyphs} | {glyph.mark for glyph in glyphs} | edge_marks
    present |= {flag for flag in ("observed", "learned") if any(getattr(glyph, flag) for glyph in glyphs)}
    entries = [
        label
        for label, sample in KEY.items()
        if {"discrete": "chance", "continuous": "signal"}.get(label, label) in present
    ]
    if len(entries) < 2:
        return 0.0
    x, y = MARGIN, -KEY_ROW / 2
    for label in entries:
        length = 36 + text_width(label, 8.5)
        if x + length > width and x > MARGIN:
            x, y = MARGIN, y - KEY_ROW
        paint_glyph(axes, KEY[label], np.array([x + 10, y]), np.array([20.0, 13.0]))
        axes.text(x + 25, y - 3, label, size=8.5, color=GREY)
        x += length
    return KEY_ROW - y - 4


def render(sketches: list[Sketch]) -> Figure:
    """The panels side by side, with a key below."""
    with styled():
        figure = Figure(label=" ".join(sketch.description for sketch in sketches))
        panels = [figure.add_axes((0, 0, 1, 1), label=str(index)) for index in range(len(sketches) + 1)]
        boxes = [
            paint_panel(axes, sketch, index) for index, (axes, sketch) in enumerate(zip(panels, sketches, strict=False))
        ]
        sizes = [box[1] - box[0] for box in boxes]
        width = max(sum(size[0] for size in sizes), 120)
        glyphs = [glyph for sketch in sketches for glyph in sketch.glyphs.values()]
        marks = {mark for sketch in sketches for *_, mark in sketch.graph.edges(data="mark", default="")}
        key = max(paint_key(panels[-1], glyphs, marks, width), 1.0)
        height = max(size[1] for size in sizes) + key
        figure.set_size_inches(width / 72, height / 72)
        lefts = np.cumsum([0] + [size[0] for size in sizes])
        corners = [(left, height - size[1]) for left, size in zip(lefts, sizes, strict=False)] + [(0, 0)]
        for axes, box, corner in zip(panels, [*boxes, np.array([[0, -key], [width, 0]])], corners, strict=True):
            axes.set_position(tuple(np.array([*corner, *(box[1] - box[0])]) / [width, height, width, height]))
            axes.set(xlim=box[:, 0], ylim=box[:, 1])
            axes.set_axis_off()
    return figure
