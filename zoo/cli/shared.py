"""Options that several commands take, and how results are printed."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from graphs.core.errors import ModelError
from graphs.core.files import refuse_to_replace
from zoo.catalogue import load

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


def open_model(
    spec: str, settings: Iterable[str] | None = None, task: str | None = None, like: Model | None = None
) -> Model:
    """`NAME:a=1,b=2` fixes parameters for this model alone."""
    match = re.fullmatch(r"(.+?):(\w+=.*)", spec)
    model = load(match[1] if match else spec, task, like).with_values(**pairs(settings, "--set"))
    return model.fix(**pairs(re.split(r",(?=\w+=)", match[2]), spec)).named(spec) if match else model


def open_models(specs: list[str], settings: Iterable[str] | None, task: str | None) -> list[Model]:
    """The task and each setting apply to the models that have them, and baselines follow the first other model."""
    from graphs.core.errors import unknown
    from zoo.catalogue import is_baseline

    values, opened = pairs(settings, "--set"), dict[str, "Model"]()
    for spec in sorted(specs, key=is_baseline):
        model = open_model(
            spec, like=next(iter(opened.values()), None), task=task if is_baseline(spec) and not opened else None
        )
        model = model.with_task(task if task in model.tasks or not (opened or is_baseline(spec)) else None)
        known = {*model.parameters.declared, *model.shape_options}
        opened[spec] = model.fix(
            **{name: value for name, value in values.items() if name in known and name not in model.fitted}
        )
    everything = {
        name: None for model in opened.values() for name in (*model.parameters.declared, *model.shape_options)
    }
    for name in values.keys() - everything:
        raise unknown("parameter", name, everything)
    return [opened[spec] for spec in specs]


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


def check_picture(path: Path | None, force: bool) -> None:
    from graphs.drawing.style import image_format

    if path is not None:
        image_format(path)
        refuse_to_replace(path, force)
