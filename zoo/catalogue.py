"""Finds models by name or path. Listing them imports none, so it is quick."""

from __future__ import annotations

import os
import pkgutil
import runpy
import traceback
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphs.core.errors import ModelError, unknown
from graphs.core.files import reading

if TYPE_CHECKING:
    from zoo.model import Model

ENTRY_POINTS = "beliefzoo.models"
_USER_FILES: set[Path] = set()

MODELS = {
    "motivated": ("zoo.models.motivated:model", "Delusion as motivated reasoning"),
    "splitting": ("zoo.models.splitting:model", "Idealisation and devaluation"),
    "trust": ("zoo.models.trust:model", "Interpersonal inference in a trust game"),
    "delusion": ("zoo.models.delusion:model", "Delusions as attractors"),
    "reversal": ("zoo.models.ocd:reversal", "OCD: doubt and habit in reversal learning"),
    "checking": ("zoo.models.ocd:checking", "OCD: needless checking"),
    "handwashing": ("zoo.models.ocd:handwashing", "OCD: hand washing"),
}
VARIANTS = {
    "motivated-stress": ("zoo.variants.stress:model", "Stress raises the cost of a miss"),
    "trust-self-esteem": ("zoo.variants.self_esteem:model", "The player also infers their own esteem"),
    "trust-simultaneous": ("zoo.variants.simultaneous:model", "Both players move at once"),
    "splitting-two-traits": ("zoo.variants.two_traits:model", "Splitting along warmth and competence"),
    "splitting-no-excuses": ("zoo.variants.no_excuses:model", "Bad circumstances excuse nothing"),
    "delusion-persistent-advisor": ("zoo.variants.persistent_advisor:model", "The advisor persists across trials"),
    "delusion-loose-transitions": ("zoo.variants.loose_transitions:model", "Lowered transition precision"),
    "reversal-carry-over": ("zoo.variants.carry_over:model", "The belief about the context carries over"),
    "handwashing-second-sense": ("zoo.variants.second_sense:model", "Touch as well as sight"),
}
BASELINES = {
    "chance": ("zoo.models.baselines:chance", "Every response is equally likely"),
    "win-stay-lose-shift": ("zoo.models.baselines:win_stay_lose_shift", "Repeat after a win, change after a loss"),
    "rescorla-wagner": ("zoo.models.baselines:rescorla_wagner", "Values learned from prediction errors"),
    "running-average": ("zoo.models.baselines:running_average", "Ratings follow an average of behaviour"),
    "hgf": ("zoo.models.baselines:hgf", "The splitting paper's rival, a Gaussian filter"),
    "splitting-integrated": ("zoo.models.splitting:integrated_only", "The splitting model with no split prior"),
    "splitting-split": ("zoo.models.splitting:split_only", "The splitting model with split priors only"),
}


def entries() -> dict[str, tuple[str, str]]:
    """Each model's `module:name` and title: ours, then those that other packages add."""
    ours = MODELS | VARIANTS | BASELINES
    added = entry_points(group=ENTRY_POINTS)
    return ours | {
        e.name: (e.value, f"from {e.dist.name if e.dist else e.module}") for e in added if e.name not in ours
    }


def is_baseline(name: str) -> bool:
    return BASELINES.get(name.partition(":")[0], ("",))[0].startswith("zoo.models.baselines:")


def names() -> list[str]:
    return list(entries())


def load(model: str | os.PathLike[str], task: str | None = None, like: Model | None = None, **values: Any) -> Model:
    """A model by its name in the zoo, from a Python file that declares one, or from a network or SPM file.

    A baseline takes its data's roles and its stimuli from the model that it is `like`.
    """
    from zoo.model import Model

    name, known = os.fspath(model), MODELS | VARIANTS | BASELINES
    if name not in known:
        known = entries()
    if name in known:
        found = pkgutil.resolve_name(known[name][0])
        if is_baseline(name):
            return found.rival_of(like or load(found.usual_host, task), name).with_values(**values)
        found = Model.of(found, name).named(name)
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


def as_models(given: Any) -> list[Model]:
    """Models from one or several models, declarations, names or paths. Baselines follow the first other model."""
    from zoo.model import Model

    def made(own: Any, like: Model | None = None) -> Model:
        return load(own, like=like) if isinstance(own, str | os.PathLike) else Model.of(own)

    listed = list(given) if isinstance(given, list | tuple) else [given]
    hosts = {place: made(own) for place, own in enumerate(listed) if not (isinstance(own, str) and is_baseline(own))}
    return [hosts.get(place) or made(own, next(iter(hosts.values()), None)) for place, own in enumerate(listed)]


def _from_python(path: Path) -> Model:
    from zoo.model import Model, is_declaration

    _USER_FILES.add(path)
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
        candidates = [
            name for name in candidates if getattr(defined[name], "base", None) or hasattr(defined[name], "world")
        ] or candidates
        if len(candidates) != 1:
            raise ModelError(f"It declares {len(candidates)} models. Assign the one to use to the name `model`.")
        return Model.of(defined[candidates[0]], path.stem, path)


def blame_user_file(error: Exception) -> ModelError | None:
    """The fault with its file and line, if it arose in a function of a user's file after that was loaded."""
    files = {frame.filename for frame in traceback.extract_tb(error.__traceback__)}
    return next((ModelError(f"{path}: {_at_line(error, path)}") for path in _USER_FILES if str(path) in files), None)


def _at_line(error: Exception, path: Path) -> ModelError:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    line = frames[-1].lineno if frames else getattr(error, "lineno", None)
    cause = error.msg if isinstance(error, SyntaxError) else error
    kind = "" if isinstance(error, ModelError) else f"{type(error).__name__}: "
    return ModelError(f"{f'line {line}: ' if line else ''}{kind}{cause}")
