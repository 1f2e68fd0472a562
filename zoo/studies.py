"""The studies of the layers below, for models that are given by name, by path or as bare declarations."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphs.core.errors import ModelError
from zoo.catalogue import as_models, load
from zoo.data.layout import Layout
from zoo.fitting import power as planning
from zoo.fitting import recovery, selection
from zoo.fitting.fit import Fit
from zoo.model import Model
from zoo.results.records import RECORD, describe, jsonable, read_record
from zoo.simulation import compare as comparing
from zoo.simulation import diff as difference
from zoo.simulation import sweep as sweeping


@functools.wraps(sweeping.sweep)
def sweep(model: Any, *arguments: Any, **settings: Any) -> sweeping.Sweep:
    return sweeping.sweep(as_models([model])[0], *arguments, **settings)


@functools.wraps(difference.diff)
def diff(old: Any, new: Any, **settings: Any) -> difference.Difference:
    first, second = as_models([old, new])
    return difference.diff(first, second, **settings)


@functools.wraps(comparing.compare)
def compare(model: Any, *arguments: Any, **settings: Any) -> comparing.MethodComparison:
    return comparing.compare(as_models([model])[0], *arguments, **settings)


@functools.wraps(recovery.recover)
def recover(model: Any, rivals: Any = (), **settings: Any) -> recovery.Recovery:
    first, *others = as_models([model, *rivals] if type(rivals) in (list, tuple) else [model, rivals])
    return recovery.recover(first, others, **settings)


@functools.wraps(selection.select)
def select(
    data: Any, models: Sequence[Any] | Mapping[str, Any], *arguments: Any, **settings: Any
) -> selection.Selection:
    listed = as_models(list(models.values()) if isinstance(models, Mapping) else models)
    named = dict(zip(models, listed, strict=True)) if isinstance(models, Mapping) else listed
    return selection.select(data, named, *arguments, **settings)


@functools.wraps(planning.power)
def power(model: Any, *arguments: Any, **settings: Any) -> Any:
    return planning.power(as_models([model])[0], *arguments, **settings)


def rebuilt(described: Mapping[str, Any], folder: Path) -> Model:
    if not (origin := described.get("origin")):
        raise ModelError(
            f"The record does not say where '{described['name']}' came from, as it was made in Python or by release "
            "0.1.0. Give it as `model`."
        )
    host = rebuilt(described["like"], folder) if "like" in described else None
    has_own_task = host is None and described["task"] != "default"
    model = load(folder / origin if Path(origin).suffix else origin, described["task"] if has_own_task else None, host)
    model = model.with_values(**described["options"])
    if "method" in described:
        model = model.with_values(method=described["method"], **described["method_settings"])
    known = model.parameters.values
    changed = {name: value for name, value in described["values"].items() if jsonable(known.get(name)) != value}
    return model.with_values(**changed).named(described["name"])


def repeat_fit(folder: str | os.PathLike[str], *, model: Any = None, data: Any = None) -> Fit:
    """Make a saved fit again, from its `record.json` alone. It is refused if the model or the data have changed.

    Args:
        folder: Where the record is. It names the files of the data and the model from there.
        model: The model, if it was not loaded by its name or from a file.
        data: The data, if they were a DataFrame or have moved.
    """
    record = read_record(Path(folder, RECORD), "fit")
    settings = dict(record["settings"])
    fitted = rebuilt(record["model"], Path(folder)) if model is None else as_models([model])[0]
    free, estimate = settings.pop("free"), settings.pop("estimate")
    fitted = replace(fitted, fitted={name: name in free for name in fitted.parameters.declared})
    if data is None and not record.get("sources"):
        raise ModelError("The record names no files, as the data were a DataFrame or it is from 0.1.0. Give `data`.")
    data = [os.path.normpath(Path(folder).resolve() / source) for source in record["sources"]] if data is None else data

    layout = Layout.of(record.get("layout", {}), Path(folder))
    settings = {
        name: value
        for name, value in settings.items()
        if name not in ("priors", "chains", "warmup", "covariate_scales")
    }
    settings["priors"] = settings.pop("given_priors", None)
    if "hierarchical" in estimate:
        found = fitted.fit_group(data, layout, quick=estimate.startswith("quick"), **settings)
    else:
        found = fitted.fit(data, layout, estimate=estimate, **settings)
    if "layout" in record:
        now = {
            "data": found.data.digest,
            "priors": found.settings.get("priors"),
            "model": describe(found.model)["values"],
        }
        then = {
            "data": record["data_sha256"],
            "priors": record["settings"].get("priors"),
            "model": record["model"]["values"],
        }
        now["model's file"], then["model's file"] = (
            describe(found.model)["source_sha256"],
            record["model"]["source_sha256"],
        )
        for what in (what for what in now if now[what] != then[what]):
            raise ModelError(f"The {what} now and in the record of {folder} differ, so the fit cannot be repeated.")
    return found
