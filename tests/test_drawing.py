import itertools
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.path import Path as Curve
from support import DATA, needs_data, weather

import graphs
import zoo
from graphs.drawing.difference import difference
from graphs.drawing.layout import place
from graphs.drawing.panels import sketches
from graphs.drawing.render import outline
from zoo.catalogue import EXAMPLES, MODELS, VARIANTS
from zoo.report import diagrams
from zoo.results.figures import Figure, Panel, line
from zoo.results.plots import plot


def words(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def assert_legible(sketch):
    placed, glyphs = place(sketch), sketch.glyphs
    for a, b in itertools.combinations(glyphs, 2):
        assert (abs(placed.centres[a] - placed.centres[b]) >= (placed.sizes[a] + placed.sizes[b]) / 2 - 1).any(), (a, b)
    shapes = {name: outline(glyph, placed.centres[name], placed.sizes[name] - 2) for name, glyph in glyphs.items()}
    areas = {name: shape.get_patch_transform().transform_path(shape.get_path()) for name, shape in shapes.items()}
    for edge, (spline, _) in placed.routes.items():
        segments = Curve(spline, [Curve.MOVETO] + [Curve.CURVE4] * (len(spline) - 1)).iter_bezier()
        points = np.concatenate([segment(np.linspace(0, 1, 30)) for segment, _ in segments])
        assert not [name for name in glyphs if name not in edge and areas[name].contains_points(points).any()], edge


@pytest.mark.parametrize("name", [*MODELS, *VARIANTS, *EXAMPLES])
def test_no_node_overlaps_another_and_no_edge_crosses_one(name):
    model = zoo.load(name)
    for sketch in difference(model.base, model) if model.base else sketches(model):
        assert_legible(sketch)


@needs_data
@pytest.mark.parametrize("name", ["alarm", "hepar2"])
def test_large_public_networks_are_legible(name):
    assert_legible(*sketches(graphs.read(DATA / f"nets/bif/{name}.bif")))


def test_time_runs_from_left_to_right():
    centres = place(*sketches(weather(), steps=4)).centres
    assert np.diff([centres[f"sky[{step}]"] for step in range(4)], axis=0)[:, 0].min() > 0
    assert len({centres[f"sky[{step}]"][1] for step in range(4)}) == 1


@pytest.mark.parametrize(("ending", "start"), [("svg", b"<?xml"), ("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_names_stay_text_and_bars_show_the_posterior(tmp_path, ending, start):
    net = graphs.Network()
    net.chance("<b>$x_&", ["$a$", r"\frac{"], [0.25, 0.75])
    net.chance("seen", ["yes", "no"], [[1, 0], [0.5, 0.5]], parents=["<b>$x_&"])
    path = tmp_path / f"net.{ending}"
    graphs.draw(net, path, posterior=graphs.infer(net, {"seen": "yes"}))
    graphs.compare(net).draw(tmp_path / f"errors.{ending}")
    assert path.read_bytes().startswith(start)
    if ending == "svg":
        assert {"<b>$x_&", "$a$", r"\frac{", "0.40", "0.60", "= yes"} <= set(words(path.read_text()))
        assert "<b>$x_&" in words((tmp_path / "errors.svg").read_text())


def test_the_diagrams_in_the_repository_match_the_declarations():
    def content(svg):
        """Its words, edges and colours; exact positions vary with the libraries' versions."""
        return words(svg), ElementTree.fromstring(svg).findtext(".//{*}description"), re.findall("#[0-9a-f]{6}\\b", svg)

    folder, wanted = Path(__file__).parents[1] / "gallery", diagrams.contents()
    assert {path.name for path in folder.iterdir()} == set(wanted), "run `make diagrams`"
    for name, text in wanted.items():
        summary = content if name.endswith(".svg") else str
        assert summary((folder / name).read_text("utf-8")) == summary(text), (
            f"{name} is out of date: run `make diagrams`"
        )


def test_notebooks_get_diagrams_and_tables():
    model = zoo.load("motivated")
    assert "worldview" in words(model._repr_svg_())
    assert "<td" in graphs.infer(model, {"evidence": 5})._repr_html_()
    assert "mean-field" in graphs.compare(model)._repr_html_()


def test_a_logarithmic_panel_shows_all_of_its_line():
    panel = Panel("", "n", "error", [line(np.array([100, 10_000]), np.array([1.2, 0.02]))], log="xy")
    low, high = plot(Figure("errors", "", [panel])).axes[0].get_ylim()
    assert 0.005 < low < 0.02 < 1.2 < high
