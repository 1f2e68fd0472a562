"""A model in facts and tables."""

from collections import defaultdict
from typing import Any

import pandas as pd

from graphs.core.arrays import float64
from graphs.drawing.panels import sketches
from graphs.inference.infer import schemes
from zoo.model import Model
from zoo.tasks.priors import ParameterSpace
from zoo.tasks.rules import RuleTask


def nodes(model: Model) -> pd.DataFrame:
    """Each node once, as it stands at the last step drawn."""
    rows, learned = {}, defaultdict[tuple[str, str], bool](bool)
    for sketch in sketches(model):
        glyphs = sketch.glyphs
        for label, data in sketch.graph.nodes(data=True):
            glyph, node, parents = (
                data["glyph"],
                data.get("node"),
                [glyphs[own] for own in sketch.graph.predecessors(label)],
            )
            learned[sketch.title, glyph.role] |= glyph.learned
            rows[sketch.title, glyph.role] = ({"graph": sketch.title} if sketch.title else {}) | {
                "node": glyph.role,
                "kind": glyph.kind + ", observed" * glyph.observed + ", learned" * learned[sketch.title, glyph.role],
                "states": ", ".join(map(str, node.states)) if node else "",
                "parents": ", ".join(own.seen_from(glyph) for own in parents),
                "meaning": node.meaning if node else "",
            }
    return pd.DataFrame(rows.values())


@float64
def describe(model: Model) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    task, has_graph = model.task, not isinstance(model.task, RuleTask)
    facts = {
        "name": model.name,
        "title": model.title,
        "citation": model.paper.citation if model.paper else "",
        "source": str(model.source or ""),
        "tasks": list(model.tasks),
        "methods for simulating": list(dict.fromkeys([model.scheme().name, *model.methods])),
        "methods for inferring": list(schemes(model)) if has_graph else [],
    }
    priors = ParameterSpace(model.parameters, model.free_parameters).describe()
    roles = [
        {
            "role": role.name,
            "codes": "{} to {}".format(*role.scale) if role.scale else ", ".join(map(str, role.codes)) or "numbers",
            "response": role.response,
            "required": role.required,
            "meaning": role.meaning,
        }
        for role in task.roles
    ]
    return facts, {
        "nodes": nodes(model) if has_graph else pd.DataFrame(),
        "parameters": model.parameter_table(),
        "priors": pd.DataFrame({"parameter": list(priors), "prior": list(priors.values())}),
        "data": pd.DataFrame(roles),
    }
