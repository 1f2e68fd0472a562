"""Places a sketch, in points. Graphviz, bundled with pygraphviz, layers static graphs and routes every edge."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import networkx as nx
import numpy as np
import pygraphviz
from jaxtyping import Float
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from graphs.drawing.sketch import Glyph, Sketch

FONT, SMALL_FONT = 10.0, 7.5
LINE, BAR_ROW, BAR_LENGTH = 12.0, 9.5, 36.0
COLUMN_GAP, ROW_GAP, STEP_GAP = 26.0, 13.0, 44.0
GRAPHVIZ_SHAPES = {"chance": "ellipse", "signal": "ellipse", "utility": "diamond"}
POINTS_PER_INCH = 72
SECOND_OUTLINE = 5
"""How much larger a continuous node's outer outline is than its inner one."""
ORDERING_PASSES, MOST_ROLES_ORDERED = 6, 40
EDGE_LENGTH_POWER = 1.2
"""Above 1, so that one long edge costs more than two short ones."""
WIDEST_ASPECT, WIDEST = 2.2, 900
"""A layout that exceeds both is turned to run from left to right."""

Point = Float[np.ndarray, " 2"]
Size = Float[np.ndarray, " 2"]
"""Width and height."""


class Route(NamedTuple):
    """An edge: the control points of a cubic spline, and the tip of its arrow."""

    spline: Float[np.ndarray, "point 2"]
    tip: Point


@dataclass
class Placement:
    centres: dict[str, Point]
    sizes: dict[str, Size]
    routes: dict[tuple[str, str], Route]


@functools.lru_cache(maxsize=4096)
def text_width(text: str, size: float = FONT) -> float:
    font = FontProperties(family="DejaVu Sans", size=size)
    width, _, _ = text_to_path.get_text_width_height_descent(text, font, ismath=False)
    return width


def glyph_size(glyph: Glyph) -> Size:
    width, height = max(map(text_width, glyph.lines), default=0.0), LINE * len(glyph.lines)
    if glyph.bars:
        rows = max(text_width(state, SMALL_FONT) for state in glyph.bars) + BAR_LENGTH + 28
        return np.array([max(width, rows) + 12, height + BAR_ROW * len(glyph.bars) + 12])
    if glyph.kind == "utility":
        return np.array([1.45 * width + 22, 2.4 * height + 10])
    if glyph.kind in ("chance", "signal"):
        tall = len(glyph.lines) > 1
        ellipse = np.array([max(width * (1.3 if tall else 1.1) + 18, 34), 1.35 * height + 13])
        return ellipse + SECOND_OUTLINE if glyph.kind == "signal" else ellipse
    return np.array([width + 16, height + 12])


def row_order(roles: nx.Graph) -> list[str]:
    """Move one role at a time to wherever shortens the edges most, until none does."""

    def length(order: list[str]) -> float:
        row = {role: index for index, role in enumerate(order)}
        return sum(abs(row[a] - row[b]) ** EDGE_LENGTH_POWER for a, b in roles.edges)

    order = list(roles)
    for _ in range(ORDERING_PASSES if len(order) <= MOST_ROLES_ORDERED else 0):
        for role in roles:
            rest = [other for other in order if other != role]
            candidates = [[*rest[:place], role, *rest[place:]] for place in range(len(order))]
            order = min([order, *candidates], key=length)
    return order


def grid(sketch: Sketch, sizes: dict[str, Size]) -> dict[str, Point]:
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
    column = {name: (-1 if glyph.step is None else glyph.step, depth[glyph.role]) for name, glyph in glyphs.items()}
    widths = {name: width for name, (width, _) in sizes.items()}
    heights = {name: height for name, (_, height) in sizes.items()}
    x, left, last_step = {}, 0.0, None
    for step, level in sorted(set(column.values())):
        width = max(widths[name] for name in glyphs if column[name] == (step, level))
        left += COLUMN_GAP if step == last_step else STEP_GAP
        x[step, level] = left + width / 2
        left, last_step = left + width, step
    y, top = {}, 0.0
    for role in row_order(roles):
        height = max(heights[name] for name, glyph in glyphs.items() if glyph.role == role)
        y[role] = top - height / 2
        top = top - height - ROW_GAP
    # A node outside time stands level with its children, or else below those already in its column.
    floor: dict[tuple[int, int], float] = defaultdict(lambda: np.inf)
    for name in reversed(list(nx.lexicographical_topological_sort(graph, key=str))):
        if glyphs[name].step is None and glyphs[name].role not in roles:
            role = glyphs[name].role
            wanted = np.mean([y[glyphs[child].role] for child in graph.successors(name)] or [0.0])
            y[role] = min(wanted, floor[column[name]] - heights[name] / 2)
            floor[column[name]] = y[role] - heights[name] / 2 - ROW_GAP
    return {name: np.array([x[column[name]], y[glyph.role]]) for name, glyph in glyphs.items()}


def _points(text: str) -> Float[np.ndarray, "point 2"]:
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
        width, height = sizes[name] / POINTS_PER_INCH
        layered.add_node(number[name], shape=shape, width=width, height=height, fixedsize=True, label="", **spot)
    layered.add_edges_from([(number[a], number[b]) for a, b in sketch.graph.edges], arrowsize=0.7)
    clusters: list[tuple[set[str], pygraphviz.AGraph]] = [(set(glyphs), layered)]
    for members in sorted(map(set, sketch.plates.values()), key=len, reverse=True):
        around = next(cluster for held, cluster in reversed(clusters) if members <= held)
        nodes = [number[name] for name in glyphs if name in members]
        clusters.append((members, around.add_subgraph(nodes, f"cluster{len(clusters)}", margin=24)))
    layered.layout("nop" if fixed else "dot")
    if not fixed:
        *_, width, height = map(float, layered.graph_attr["bb"].split(","))
        if width > WIDEST_ASPECT * height and width > WIDEST:
            layered.graph_attr.update(rankdir="LR", nodesep=0.14, ranksep=height / POINTS_PER_INCH / 6)
            layered.layout("dot")
    routes = {}
    for a, b in sketch.graph.edges:
        tip, *spline = _points(layered.get_edge(number[a], number[b]).attr["pos"])
        routes[a, b] = Route(np.array(spline), tip)
    centres = {name: _points(layered.get_node(number[name]).attr["pos"])[0] for name in glyphs}
    return Placement(centres, sizes, routes)
