"""What a stored result says about how it was made."""

from __future__ import annotations

import hashlib
import json
import os
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphs.core.errors import ModelError, listing
from graphs.core.files import reading, refuse_to_replace, writing_folder

if TYPE_CHECKING:
    from zoo.data.data import Data
    from zoo.tasks.spec import ModelSpec

FORMAT_VERSION = 1
RECORD, LAYOUT = "record.json", "layout.toml"
FIRST_FILES = {
    "fit": ("estimates.csv", "beliefs.csv", "report.html"),
    "group fit": ("estimates.csv", "beliefs.csv", "report.html", "group.csv", "posterior.nc"),
    "selection": ("selection.csv", "tests.csv", "estimates.csv"),
    "recovery": ("recovery.csv", "trade_offs.csv", "estimates.csv", "recovery.svg"),
}
FIRST_FILES["model recovery"] = (*FIRST_FILES["recovery"], "confusion.csv", "mean_bic.csv")
"""What each kind of result wrote in release 0.1.0, whose records list no files."""
FURTHER_FILES = {
    "fit": (LAYOUT, "checks.csv", "methods.txt"),
    "group fit": (LAYOUT, "checks.csv", "methods.txt", "results.csv"),
    "selection": (LAYOUT, "evidence.csv", "report.html"),
}


def files_to_write(kind: str) -> tuple[str, ...]:
    """As far as that is known before the work is done."""
    return (*FIRST_FILES[kind], *FURTHER_FILES.get(kind, ()))


def jsonable(value: Any) -> Any:
    """Plain types, with None for what JSON cannot hold: NaN and infinity."""
    if isinstance(value, dict):
        return {str(key): jsonable(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(jsonable, value))
    if isinstance(value, np.ndarray | np.generic):
        return jsonable(value.tolist())
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else None if str(value) == "<NA>" else str(value)


def seen_from(folder: str | os.PathLike[str], path: str | os.PathLike[str]) -> str:
    """So that a study can be moved whole, and its record shows no more of the machine than it must."""
    return Path(os.path.relpath(os.path.abspath(path), Path(folder).resolve())).as_posix()  # noqa: PTH100


def describe(model: ModelSpec, folder: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """With a `folder`, also what the model was loaded from, and its host."""
    # Deferred, so that a command can check its folder before JAX loads.
    from zoo.tasks.fingerprint import fingerprint
    from zoo.tasks.spec import Hosted

    source = model.source.read_bytes() if model.source and model.source.is_file() else None
    described = {
        "name": model.name,
        "task": model.task_name or next(iter(model.tasks)),
        "options": model.shape_options,
        "codes": {role.name: role.codes for role in model.task.roles if role.codes},
        "values": dict(model.parameters.values),
        "fingerprint": fingerprint(model),
        "source_sha256": source and hashlib.sha256(source).hexdigest(),
    }
    if model.method:
        scheme = model.scheme()
        plain = {name: own for name, own in scheme.settings.items() if isinstance(own, int | float | str)}
        described |= {"method": scheme.name, "method_settings": {} if isinstance(model.method, str) else plain}
    if folder is not None:
        origin, factory = model.origin, next(iter(model.tasks.values()))
        described["origin"] = seen_from(folder, origin) if isinstance(origin, Path) else origin
        if isinstance(factory, Hosted) and factory.host.origin:
            described["like"] = describe(factory.host, folder)
    return jsonable(described)


def record(
    kind: str, model: ModelSpec, settings: dict[str, Any], folder: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    versions = {name: version(name) for name in ("beliefzoo", "jax", "numpy", "numpyro", "pandas", "pgmpy")}
    return jsonable(
        {
            "format": f"beliefzoo {kind}",
            "version": FORMAT_VERSION,
            "model": describe(model, folder),
            "settings": settings,
            "versions": versions,
        }
    )


def write_record(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", "utf-8")


def read_record(path: Path, kind: str) -> dict[str, Any]:
    with reading(path):
        try:
            content = json.loads(path.read_text("utf-8"))
        except (ValueError, RecursionError) as error:
            raise ModelError(f"It is not valid JSON ({error}).") from None
        if not isinstance(content, dict) or content.get("format") != f"beliefzoo {kind}":
            raise ModelError(f"It is not the record of a {kind}.")
        if content.get("version") != FORMAT_VERSION:
            raise ModelError(
                f"It has format version {content.get('version')}, and this release reads {FORMAT_VERSION}. "
                "Upgrade beliefzoo."
            )
    return content


def files_of_result(folder: Path) -> set[str]:
    """The files that the result in a folder wrote; none if it holds no result."""
    try:
        content = json.loads((folder / RECORD).read_text("utf-8"))
        kind = content["format"].removeprefix("beliefzoo ")
        if "hierarchical" in content["settings"].get("estimate", ""):
            kind = "group fit"
        return {RECORD, *(Path(name).name for name in content.get("files", FIRST_FILES[kind]))}
    except OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return set()


def check_folder(folder: str | os.PathLike[str] | None, names: Iterable[str], replace: bool) -> None:
    """Refuse a folder in which writing these files would replace one that no earlier result wrote."""
    if folder is None:
        return
    refuse_to_replace(folder, replace)
    not_ours = {RECORD, *names} - files_of_result(Path(folder))
    if taken := sorted(name for name in not_ours if os.path.lexists(Path(folder, name))):
        raise ModelError(
            f"{folder} holds {listing(taken)}, which no earlier result wrote. Move that away, or choose another folder."
        )


@contextmanager
def writing_result(
    folder: str | os.PathLike[str], content: dict[str, Any], replace: bool, data: Data | None = None
) -> Iterator[Path]:
    """A scratch folder whose files, with their record, take the place of the earlier result's and of no others.

    With participants' `data`, it keeps how they were read.
    """
    refuse_to_replace(folder, replace)
    with writing_folder(folder, files_of_result(Path(folder))) as draft:
        yield draft
        if data is not None:
            (draft / LAYOUT).write_text(layout := data.layout.as_toml(folder), "utf-8")
            content = content | {"data_sha256": data.digest, "data": data.understood, "layout": tomllib.loads(layout)}
            content["sources"] = [seen_from(folder, source) for source in data.sources]
        names = sorted(path.name for path in draft.iterdir())
        check_folder(folder, names, replace=True)
        write_record(draft / RECORD, content | {"files": names})
