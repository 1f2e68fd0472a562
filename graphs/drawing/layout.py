"""Places a sketch, in points. Graphviz, bundled with pygraphviz, layers static graphs and routes every edge."""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import pygraphviz
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from graphs.core.arrays import Array
from graphs.drawing.sketch import Glyph, Sketch

FONT, SMALL_FONT = 10.0, 7.5
LINE, BAR_ROW, BAR_LENGTH = 12.0, 9.5, 36.0
COLUMN_GAP, ROW_GAP, STEP_GAP = 26.0, 13.0, 44.0
GRAPHVIZ_SHAPES = {"chance": "ellipse", "signal": "ellipse", "utility": "diamond"}


@dataclass
class Placement:
    centres: dict[str, Array]
    sizes: dict[str, Array]
    routes: dict[tuple[str, str], tuple[Array, Array]]
    """For each edge, the control points of a cubic spline and the tip of its arrow."""


@functools.lru_cache(maxsize=4096)
def text_width(text: str, size: float = FONT) -> float:
    return text_to_path.get_text_width_height_descent(text, FontProperties(family="DejaVu Sans", size=size), False)[0]


def glyph_size(glyph: Glyph) -> Array:
    width, height = max(map(text_width, glyph.lines), default=0.0), LINE * len(glyph.lines)
    if glyph.bars:
        rows = max(text_width(state, SMALL_FONT) for state in glyph.bars) + BAR_LENGTH + 28
        return np.array([max(width, rows) + 12, height + BAR_ROW * len(glyph.bars) + 12])
    if glyph.kind == "utility":
        return np.array([1.45 * width + 22, 2.4 * height + 10])
    if glyph.kind in ("chance", "signal"):
        tall = len(glyph.lines) > 1
        return np.array([max(width * (1.3 if tall else 1.1) + 18, 34), 1.35 * height + 13]) + 5 * (
            glyph.kind == "signal"
        )
    return np.array([width + 16, height + 12])


def row_order(roles: nx.Graph) -> list[str]:
    """Move one role at a time to wherever shortens the edges most, until none does."""

    def length(order: list[str]) -> float:
        row = {role: index for index, role in enumerate(order)}
        return sum(abs(row[a] - row[b]) ** 1.2 for a, b in roles.edges)

    order = list(roles)
    for _ in range(6 if len(order) <= 40 else 0):
        for role in roles:
            rest = [other for other in order if other != role]
            order = min([order] + [[*rest[:place], role, *rest[place:]] for place in range(len(order))], key=length)
    return order


def grid(sketch: Sketch, sizes: dict[str, Array]) -> dict[str, Array]:
    """One row a role and time from left to right; within a step, parents stand left of their children."""
    graph, glyphs = sketch.graph, sketch.glyphs
    roles, within = nx.Graph(), nx.DiGraph()
    roles.add_nodes_from(glyph.role for glyph in glyphs.values() if glyph.step is not None)
    within.add_nodes_from(glyph.role for glyph in glyphs.values())
    for parent, child in ((glyphs[a], glyphs[b]) for a, b in graph.edges):
        if parent.step == child.step and not nx.has_path(within, child.role, parent.role):
            within.add_edge(parent.role, child.role)
        if parent.role != child.role and parent.step is not None:
            roles.add_edge(parent.role, child.role)
    depth = {role: level for level, layer in enumerate(nx.topological_generations(within)) for role in layer}
    deepest = max((depth[role] for role in roles), default=0)
    for glyph in glyphs.values():
        if glyph.kind == "decision" and glyph.step is not None and not within.out_degree(glyph.role):
            depth[glyph.role] = max(deepest, 1)  # it acts on the next step, so it stands just before it
    column = {name: (-1 if g.step is None else g.step, depth[g.role]) for name, g in glyphs.items()}
    x, edge, last = {}, 0.0, None
    for step, level in sorted(set(column.values())):
        width = max(sizes[name][0] for name in glyphs if column[name] == (step, level))
        edge += COLUMN_GAP if step == last else STEP_GAP
        x[step, level], edge, last = edge + width / 2, edge + width, step
    y, edge = {}, 0.0
    for role in row_order(roles):
        height = max(sizes[name][1] for name, glyph in glyphs.items() if glyph.role == role)
        y[role], edge = edge - height / 2, edge - height - ROW_GAP
    floor: dict[tuple[int, int], float] = defaultdict(lambda: np.inf)
    for name in reversed(list(nx.lexicographical_topological_sort(graph, key=str))):
        if glyphs[name].step is None:
            wanted = np.mean([y[glyphs[child].role] for child in graph.successors(name)] or [0.0])
            y[glyphs[name].role] = min(wanted, floor[column[name]] - sizes[name][1] / 2)
            floor[column[name]] = y[glyphs[name].role] - sizes[name][1] / 2 - ROW_GAP
    return {name: np.array([x[column[name]], y[glyph.role]]) for name, glyph in glyphs.items()}


def _points(text: str) -> Array:
    return np.array([[float(number) for number in pair.split(",")[-2:]] for pair in text.split()])


def place(sketch: Sketch) -> Placement:
    glyphs = sketch.glyphs
    sizes = {name: glyph_size(glyph) for name, glyph in glyphs.items()}
    fixed = grid(sketch, sizes) if sketch.step_labels else {}
    # Graphviz sees only numbers and sizes, never a user's text.
    number = {name: index for index, name in enumerate(glyphs)}
    layered = pygraphviz.AGraph(directed=True, splines="true", esep="+4", nodesep=0.2, ranksep=0.45, mclimit=3)
    for name, glyph in glyphs.items():
        shape = "box" if glyph.bars else GRAPHVIZ_SHAPES.get(glyph.kind, "box")
        spot = {"pos": "{:.2f},{:.2f}".format(*fixed[name])} if fixed else {}
        width, height = sizes[name] / 72
        layered.add_node(number[name], shape=shape, width=width, height=height, fixedsize=True, label="", **spot)
    layered.add_edges_from([(number[a], number[b]) for a, b in sketch.graph.edges], arrowsize=0.7)
    clusters: list[tuple[set[str], Any]] = [(set(glyphs), layered)]
    for members in sorted(map(set, sketch.plates.values()), key=len, reverse=True):
        around = next(cluster for held, cluster in reversed(clusters) if members <= held)
        clusters.append(
            (
                members,
                around.add_subgraph(
                    [number[name] for name in glyphs if name in members], f"cluster{len(clusters)}", margin=24
                ),
            )
        )
    layered.layout("nop" if fixed else "dot")
    if not fixed:
        *_, width, height = map(float, layered.graph_attr["bb"].split(","))
        if width > 2.2 * height and width > 900:
            layered.graph_attr.update(rankdir="LR", nodesep=0.14, ranksep=height / 72 / 6)
            layered.layout("dot")
    routes = {}
    for a, b in sketch.graph.edges:
        tip, *spline = _points(layered.get_edge(number[a], number[b]).attr["pos"])
        routes[a, b] = np.array(spline), tip
    return Placement({name: _points(layered.get_node(number[name]).attr["pos"])[0] for name in glyphs}, sizes, routes)
