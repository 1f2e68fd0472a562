"""Finds models by name or path. Listing them imports none, so it is quick."""

from __future__ import annotations

import os
import pkgutil
import runpy
import traceback
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphs.errors import ModelError, unknown
from graphs.files import reading

if TYPE_CHECKING:
    from zoo.study.model import Model

ENTRY_POINTS = "beliefzoo.models"

MODELS = {
    "motivated": ("zoo.models.motivated:model", "Delusion as motivated reasoning"),
    "splitting": ("zoo.models.splitting:model", "Idealisation and devaluation"),
    "trust": ("zoo.models.trust:model", "Interpersonal inference in a trust game"),
    "delusion": ("zoo.models.delusion:model", "Delusions as attractors"),
    "reversal": ("zoo.models.ocd:reversal", "OCD: doubt and habit in reversal learning"),
    "checking": ("zoo.models.ocd:checking", "OCD: needless checking"),
}
VARIANTS: dict[str, tuple[str, str]] = {}


def entries() -> dict[str, tuple[str, str]]:
    """Each model's `module:name` and title: ours, then those that other packages add."""
    ours = MODELS | VARIANTS
    added = entry_points(group=ENTRY_POINTS)
    return ours | {e.name: (e.value, f"from {e.dist.name if e.dist else e.module}") for e in added if e.name not in ours}


def names() -> list[str]:
    return list(entries())


def load(model: str | os.PathLike[str], task: str | None = None, **values: Any) -> Model:
    """A model by its name in the zoo, from a Python file that declares one, or from a network file."""
    from zoo.study.model import Model

    name, known = os.fspath(model), MODELS | VARIANTS
    if name not in known:
        known = entries()
    if name in known:
        found = Model.of(pkgutil.resolve_name(known[name][0]), name)
    elif not Path(name).suffix:
        raise unknown("model", name, known, "(or give the path of a Python or network file)")
    elif Path(name).suffix.lower() == ".py":
        found = _from_python(Path(name))
    elif Path(name).suffix.lower() == ".mat":
        from graphs.formats import spm

        found = Model.of(spm.read(name), Path(name).stem)
    else:
        from graphs.formats import read

        found = Model.of(read(name), Path(name).stem)
    return found.with_task(task).with_values(**values)


def _from_python(path: Path) -> Model:
    from zoo.study.model import Model, is_declaration

    with reading(path):
        try:
            defined = runpy.run_path(str(path), run_name="user_model")
        except OSError as error:
            if error.filename is not None and Path(error.filename).resolve() == path.resolve():
                raise
            raise _at_line(error, path) from None
        except Exception as error:
            raise _at_line(error, path) from None
        if "model" in defined:
            return Model.of(defined["model"], path.stem, path)
        candidates = [name for name, value in defined.items() if isinstance(value, Model) or is_declaration(value)]
        if len(candidates) != 1:
            raise ModelError(f"It declares {len(candidates)} models. Assign the one to use to the name `model`.")
        return Model.of(defined[candidates[0]], path.stem, path)


def _at_line(error: Exception, path: Path) -> ModelError:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    line = frames[-1].lineno if frames else getattr(error, "lineno", None)
    cause = error.msg if isinstance(error, SyntaxError) else error
    kind = "" if isinstance(error, ModelError) else f"{type(error).__name__}: "
    return ModelError(f"{f'line {line}: ' if line else ''}{kind}{cause}")
