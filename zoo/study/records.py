"""What a stored result says about how it was made."""

from __future__ import annotations

import hashlib
import json
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphs.errors import ModelError
from graphs.files import reading

if TYPE_CHECKING:
    from zoo.study.model import Model

FORMAT_VERSION = 1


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


def describe(model: Model) -> dict[str, Any]:
    source = model.source.read_bytes() if model.source and model.source.is_file() else None
    return {
        "name": model.name,
        "task": model.task_name or next(iter(model.tasks)),
        "options": model.shape_options,
        "values": dict(model.parameters.values),
        "source_sha256": source and hashlib.sha256(source).hexdigest(),
    }


def record(kind: str, model: Model, settings: dict[str, Any]) -> dict[str, Any]:
    versions = {name: version(name) for name in ("beliefzoo", "jax", "numpy", "numpyro", "pandas", "pgmpy")}
    return jsonable(
        {
            "format": f"beliefzoo {kind}",
            "version": FORMAT_VERSION,
            "model": describe(model),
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
