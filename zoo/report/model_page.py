"""One page of the gallery, with its pictures and their numbers."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from matplotlib.figure import Figure as Canvas

import graphs
from graphs.core.errors import listing
from graphs.drawing.panels import panel_graphs, sketches
from graphs.drawing.render import render
from graphs.drawing.sketch import Sketch
from graphs.drawing.style import image_bytes
from graphs.formats.sheets import to_csv
from zoo.model import Model
from zoo.papers import claims as claims_as_data
from zoo.report import explorer
from zoo.results.figures import Figure
from zoo.results.pages import page
from zoo.results.plots import plot
from zoo.simulation.diff import structure, with_behaviour

PIXELS_AN_INCH = 100
AGENTS_COMPARED = 32
KINDS = {
    "chance": "A discrete node",
    "signal": "A continuous node",
    "input": "A known input",
    "decision": "A decision",
    "utility": "A utility",
}


def slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "model"


def keep(folder: Path, name: str, caption: str, canvas: Canvas, numbers: pd.DataFrame | None) -> dict[str, Any]:
    for kind in ("svg", "pdf"):
        (folder / f"{slug(name)}.{kind}").write_bytes(image_bytes(canvas, kind))
    if numbers is not None:
        to_csv(numbers, folder / f"{slug(name)}.csv")
    return {
        "name": name,
        "caption": caption,
        "file": slug(name),
        "width": round(canvas.get_figwidth() * PIXELS_AN_INCH),
    }


def keep_figure(folder: Path, figure: Figure) -> dict[str, Any]:
    return keep(folder, figure.name, figure.caption, plot(figure), figure.numbers())


def node_details(model: Model, panels: list[Sketch]) -> Iterator[dict[str, Any]]:
    for number, sketch in enumerate(panels):
        for index, (label, data) in enumerate(sketch.graph.nodes(data=True)):
            glyph, node, table = data["glyph"], data.get("node"), None
            about = [
                KINDS[glyph.kind]
                + ", observed" * glyph.observed
                + ", learned across trials" * glyph.learned
                + f" ({glyph.mark})" * bool(glyph.mark)
            ]
            about += [node.meaning[0].upper() + node.meaning[1:]] if node and node.meaning else []
            about += [f"States: {listing(node.states)}"] if node and node.states else []
            about += [f"Parents: {listing(sketch.graph.predecessors(label))}"]
            if node is None and "content" in data:
                about += [
                    f"Distribution: {data['content'][0]}" if data["site"].sampled else "It is computed, not sampled"
                ]
            elif node and node.kind != "decision":
                owner = model.base if glyph.mark == "removed" and model.base else model
                table = panel_graphs(owner)[sketch.title].table(
                    node.key(data["rule"]) if data["rule"] is node.first else node.name
                )
            yield {
                "id": f"node-{number}-{index}",
                "name": f"{sketch.title}: " * bool(sketch.title) + str(label),
                "about": ". ".join(about) + ".",
                "table": table,
            }


def prose(model: Model, source: str) -> tuple[Markup, Markup]:
    """The idea in a paragraph, and the rest of the model's own page."""
    if model.paper and model.paper.page and not model.base:
        _, idea, rest, *_ = [*Path(model.paper.page).read_text("utf-8").split("\n\n", 2), "", ""]
        markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
        return Markup(markdown.render(idea)), Markup(markdown.render(rest))
    return Markup("<p>{}</p>").format(escape(ast.get_docstring(ast.parse(source)) or "")), Markup()


def paper_parts(model: Model, folder: Path, full: bool, seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the page shows of the paper, and what the index says of it."""
    paper = model.paper
    assert paper
    usual = model.reproduction(None, seed, full)
    attempts = {method: usual.by(method) for method in (paper.method, "exact")}
    tables = {
        method: claims_as_data.table(model.name, method, paper.claims(attempt)) for method, attempt in attempts.items()
    }
    to_csv(pd.concat(tables.values()), folder / "claims.csv")
    finding, sentences = paper.findings(usual) if paper.findings else (None, [])
    content = {
        "figures": [keep_figure(folder, figure) for figure in paper.figures(usual)],
        "methods": [f"{method} (the paper's scheme)" if method != "exact" else method for method in tables],
        "claims": list(zip(*(table.to_dict("records") for table in tables.values()), strict=True)),
        "findings": sentences,
        "finding_figures": [keep_figure(folder, finding)] if finding else [],
    }
    about: dict[str, Any] = {"authors": paper.citation[: paper.citation.find(")") + 1], "method": paper.method}
    about["recalibrated"] = bool(paper.calibrations)
    return content, about | in_brief(tables[paper.method], tables["exact"])


def in_brief(by_paper: pd.DataFrame, by_exact: pd.DataFrame) -> dict[str, Any]:
    """The counts under each method, and the claims that were tested under both and came out differently."""
    before, after = (own["verdict"].map(claims_as_data.VERDICTS.index) for own in (by_paper, by_exact))
    is_tested, can_return = (by_paper["not_counted"] + by_exact["not_counted"]) == "", by_exact["returns_at"] != ""
    names = by_exact["claim"]
    tallies = [claims_as_data.counts(own).droplevel([0, 1]).to_dict("index") for own in (by_paper, by_exact)]
    return {
        "by_paper": tallies[0],
        "by_exact": tallies[1],
        "lost": names[is_tested & (after > before) & ~can_return].tolist(),
        "moved": names[is_tested & (after > before) & can_return].tolist(),
        "gained": names[is_tested & (after < before)].tolist(),
    }


def as_shown(model: Model) -> Model:
    values = dict(model.showcase)
    return model.with_task(values.pop("task", None)).with_values(**values)


def build_page(model: Model, folder: Path, full: bool, seed: int) -> dict[str, Any]:
    """Write the page into a folder; returns what the index needs."""
    shown = as_shown(model)
    content: dict[str, Any] = {
        "figures": [],
        "claims": [],
        "findings": [],
        "finding_figures": [],
        "changes": None,
        "behaviour": None,
    }
    summary: dict[str, Any] = {"name": model.name, "title": model.title}
    levels, panels = explorer.sliders(shown), sketches(shown)
    grid, ordinary = explorer.run_grid(shown, levels, AGENTS_COMPARED * bool(model.base), seed)
    if base := shown.base_at_same_values:
        found = with_behaviour(structure(base, shown), base, shown, [base.run(AGENTS_COMPARED, seed=seed), ordinary])
        panels = found.sketches
        content |= {
            "changes": found.changes,
            "behaviour": found.behaviour,
            "figures": [keep_figure(folder, found.figure)] if found.figure and found.figure.panels else [],
        }
    elif model.paper:
        more, about = paper_parts(model, folder, full, seed)
        content, summary = content | more, summary | about
    comparison, diagram = (
        graphs.compare(shown, seed=seed),
        keep(folder, "diagram", "", render(panels), None),
    )
    caption = "The largest error of each method in any probability, by node, and overall against its time."
    compared = keep(folder, "Methods compared", caption, comparison.draw(), comparison.by_node.reset_index())
    source = (
        model.source.read_text("utf-8")
        if model.source and model.source.suffix == ".py" and model.source.is_file()
        else ""
    )
    idea, text = prose(model, source)
    svg = (folder / "diagram.svg").read_text("utf-8")
    html = page(
        "model.html",
        model=model,
        idea=idea,
        text=text,
        source=source,
        shown_at=", ".join(f"{name} = {value}" for name, value in {**model.values, **model.showcase}.items()),
        diagram=Markup(svg[svg.index("<svg") :]),
        diagram_width=diagram["width"],
        diagram_text="The graph, with the nodes "
        f"{listing(dict.fromkeys(glyph.role for own in panels for glyph in own.glyphs.values()))}.",
        nodes=list(node_details(shown, panels)),
        explorer=explorer.explorer(shown, levels, grid) if levels else None,
        parameters=shown.parameter_table(),
        comparison=comparison,
        comparison_figures=[compared, *content["finding_figures"]],
        **content,
    )
    (folder / "index.html").write_text(html, "utf-8")
    return summary
