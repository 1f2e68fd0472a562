"""Options that several commands take, and how results are printed."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from graphs.core.errors import ModelError, unknown
from zoo.catalogue import as_models, load

if TYPE_CHECKING:
    import pandas as pd

    from zoo.model import Model

ModelName = Annotated[str, Argument(metavar="MODEL", help="A name from `zoo list`, a Python file, or a network file.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a parameter; `zoo show` lists them.")
]
TaskName = Annotated[str | None, Option("--task", help="One of the model's tasks.")]
Method = Annotated[str | None, Option(help="The inference method; by default the model's own.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Trials = Annotated[int | None, Option(help="Trials for each agent; by default the task's.")]
Steps = Annotated[int | None, Option(help="Steps of a temporal model.")]
Evidence = Annotated[
    list[str] | None,
    Option("--evidence", metavar="NODE=STATE", help="An observation. Over time: NODE=A,B,,C or NODE[0]=A."),
]
DesignFile = Annotated[
    Path | None, Option("--design", metavar="FILE", help="A table of trials: stimuli, inputs and parameters by column.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Force = Annotated[bool, Option("--force", help="Replace what is at the output path.")]
Cluster = Annotated[str | None, Option(metavar="local|ADDRESS", help="Run on Dask.")]
Picture = Annotated[Path | None, Option("--out", help="Write the picture here, as .svg, .png or .pdf.")]


def pairs(items: Iterable[str] | None, option: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in items or ():
        name, equals, value = (part.strip() for part in item.partition("="))
        if not (name and equals):
            raise ModelError(f"{option} takes NAME=VALUE, not '{item}'.")
        if found.setdefault(name, value) != value:
            raise ModelError(f"{option} gives '{name}' twice.")
    return found


def number_range(text: str, option: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise ModelError(f"{option} takes NAME=LOW:HIGH, not '{text}'.") from None
    return low, high


def split_spec(spec: str) -> tuple[str, dict[str, str]]:
    """`NAME:a=1,b=2` fixes parameters for this model alone."""
    match = re.fullmatch(r"(.+?):(\w+=.*)", spec)
    return (match[1], pairs(re.split(r",(?=\w+=)", match[2]), spec)) if match else (spec, {})


def open_model(
    spec: str, settings: Iterable[str] | None = None, task: str | None = None, method: str | None = None
) -> Model:
    """The method comes first, since it may bring parameters."""
    name, fixed = split_spec(spec)
    if method and fixed.get("method", method) != method:
        raise ModelError(f"{spec} and --method {method} name different methods.")
    model = load(name, task).with_method(method or fixed.get("method")).with_values(**pairs(settings, "--set"))
    return model.fix(**fixed).named(spec) if fixed else model


def open_models(specs: list[str], settings: Iterable[str] | None, task: str | None) -> list[Model]:
    """The task and each setting apply to the models that have them, and baselines follow the first other model."""
    values, (names, fixed) = pairs(settings, "--set"), zip(*map(split_spec, specs), strict=True)
    offered = {"method": None}

    def adjust(place: int, model: Model) -> Model:
        model = model.fix(**fixed[place]).named(specs[place]) if fixed[place] else model
        if values.get("method") in model.methods and "method" not in model.fitted:
            model = model.with_method(values["method"])
        known = dict.fromkeys((*model.settable, *model.shape_options))
        offered.update(known)
        known |= {"method": None} if values.get("method") in model.methods or len(specs) == 1 else {}
        return model.fix(
            **{name: value for name, value in values.items() if name in known and name not in model.fitted}
        )

    models = as_models(names, adjust, task)
    for name in values.keys() - offered.keys():
        raise unknown("parameter", name, offered)
    if "method" in values and not any("method" in model.fitted for model in models):
        raise ModelError(f"The method '{values['method']}' suits none of the models.")
    return models


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return (table.reset_index() if any(table.index.names) else table).to_dict("records")


def print_json(content: Any) -> None:
    from zoo.results.records import jsonable

    print(json.dumps(jsonable(content), indent=2))


def print_table(table: pd.DataFrame, heading: str = "") -> None:
    from zoo.results.pages import cells

    content = cells(table, len(table))
    rows = [content["columns"], *content["rows"]]
    widths = [max(len(row[place]) for row in rows) for place in range(len(rows[0]))]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
    print("\n".join([*([f"\n{heading}"] if heading else []), *lines]))


def warn(notes: Iterable[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr)
