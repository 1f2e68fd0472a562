"""Finds models by name or path. Listing them imports none, so it is quick."""

from __future__ import annotations

import os
import pkgutil
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphs.core.errors import ModelError, unknown
from graphs.core.files import reading

if TYPE_CHECKING:
    from zoo.model import Model
    from zoo.tasks.rules import Baseline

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
EXAMPLES = {
    "beads": ("zoo.examples.beads:model", "Jumping to conclusions: when to stop drawing beads"),
    "bandit": ("zoo.examples.bandit:model", "A Bayesian learner in a two-armed bandit"),
    "hint": ("zoo.examples.hint:model", "Explore or exploit: asking for a hint before choosing a slot machine"),
    "oddball": ("zoo.examples.oddball:model", "Mismatch responses on two levels: tones within sequences"),
    "circular": ("zoo.examples.circular:model", "Circular inference: evidence that is counted again"),
    "restless": ("zoo.examples.restless:model", "A Kalman learner in a four-armed restless bandit"),
    "hallucinations": ("zoo.examples.hallucinations:model", "Conditioned hallucinations: hearing what is expected"),
}
BASELINES = {
    "chance": ("zoo.models.baselines.chance:model", "Every response is equally likely"),
    "win-stay-lose-shift": (
        "zoo.models.baselines.win_stay_lose_shift:model",
        "Repeat after a win, change after a loss",
    ),
    "rescorla-wagner": ("zoo.models.baselines.rescorla_wagner:model", "Values learned from prediction errors"),
    "rescorla-wagner-two-rates": ("zoo.models.baselines.two_rates:model", "One learning rate for wins, one for losses"),
    "rescorla-wagner-sticky": ("zoo.models.baselines.sticky:model", "With a pull towards the last choice"),
    "rescorla-wagner-forgetting": ("zoo.models.baselines.forgetting:model", "The values of unchosen options fade"),
    "rescorla-wagner-counterfactual": (
        "zoo.models.baselines.counterfactual:model",
        "Unchosen options learn from the opposite outcome",
    ),
    "binary-hgf": (
        "zoo.models.baselines.binary_hgf:model",
        "The three-level hierarchical Gaussian filter, for choices",
    ),
    "running-average": ("zoo.models.baselines.running_average:model", "Ratings follow an average of behaviour"),
    "hgf": ("zoo.models.baselines.hgf:model", "The splitting paper's rival, a Gaussian filter for ratings"),
    "splitting-integrated": ("zoo.models.splitting:integrated_only", "The splitting model with no split prior"),
    "splitting-split": ("zoo.models.splitting:split_only", "The splitting model with split priors only"),
}


def entries() -> dict[str, tuple[str, str]]:
    """Each model's `module:name` and title: ours, then those that other packages add."""
    ours = MODELS | VARIANTS | EXAMPLES | BASELINES
    added = entry_points(group=ENTRY_POINTS)
    return ours | {
        e.name: (e.value, f"from {e.dist.name if e.dist else e.module}") for e in added if e.name not in ours
    }


def names() -> list[str]:
    return list(entries())


def check_name(name: str) -> None:
    """It must be a model's, or that of a file which can be read."""
    if name in MODELS | VARIANTS | EXAMPLES | BASELINES or name in (known := entries()):
        return
    if not Path(name).suffix:
        raise unknown("model", name, known, "(or give the path of a Python or network file)")
    with reading(name):
        pass


def find(model: Any) -> tuple[str, Model | Baseline]:
    """What a name, a path or an object stands for, with the name that it goes by."""
    from zoo.model import Model
    from zoo.tasks.rules import Baseline, LearningRule

    found, name, source = model, "model", None
    origin: str | Path | None = None
    schemes: Sequence[Any] = ()
    if isinstance(model, str | os.PathLike):
        name, known = os.fspath(model), MODELS | VARIANTS | EXAMPLES | BASELINES
        known = known if name in known else entries()
        if name in known:
            found, origin = pkgutil.resolve_name(known[name][0]), name
            found = (
                replace(found, name=name, title=found.title or known[name][1]) if isinstance(found, Model) else found
            )
        else:
            check_name(name)
            path = Path(name)
            origin = path.absolute()
            (found, schemes), name = _from_file(path), path.stem
            source = path if path.suffix.lower() == ".py" else None
    if isinstance(found, LearningRule):
        return name, Baseline(lambda task: found, origin=origin)
    made = found if isinstance(found, Baseline) else Model.of(found, name, source)
    if schemes and isinstance(made, Model):
        made = replace(made, offered=(*schemes, *made.offered))
    return name, made if origin is None else replace(made, origin=origin)


def hosted(name: str, found: Model | Baseline, task: str | None, like: Model | None) -> Model:
    """A baseline in the task of the model that it is `like`, or else in its usual one; any other in `task`."""
    from zoo.model import Model
    from zoo.tasks.bandit import bandit_task

    if isinstance(found, Model):
        return found.with_task(task)
    if like is not None or found.usual_host:
        return (load(found.usual_host, task) if like is None else like.with_task(task)).rival(found, name)
    host = Model("a choice and its outcome", {"bandit": bandit_task}).with_task(task)
    try:
        alone = host.rival(found, name)
    except ModelError:
        alone = host.with_options(2).rival(found, name)  # many rules are written for two
    return replace(alone, title=BASELINES[name][1] if name in BASELINES else "A learning rule")


def load(model: Any, task: str | None = None, like: Any = None, **values: Any) -> Model:
    """A model by its name in the zoo, from a Python file that declares one, or from a network or SPM file.

    Args:
        model: The name or the path; or a declaration, a task or a learning rule itself.
        task: One of the model's tasks.
        like: For a baseline or a learning rule, the model whose world, design and columns it takes.
        values: Parameters, and options of the task.
    """
    from zoo.model import Model

    name, found = find(model)
    if like is not None and isinstance(found, Model):
        raise ModelError(f"'{name}' has a task of its own, so it cannot be like another model.")
    return hosted(name, found, task, None if like is None else load(like)).with_values(**values)


def as_models(given: Any, adjust: Callable[[int, Model], Model] | None = None, task: str | None = None) -> list[Model]:
    """Models from one or several models, declarations, names or paths. Baselines follow the first other model.

    `task` applies to the first, and to the others that have it. `adjust` changes each, given its place, before any
    baseline follows it.
    """
    from zoo.model import Model

    found = [find(entry) for entry in (given if type(given) in (list, tuple) else [given])]
    opened: dict[int, Model] = {}

    def precedence(place: int) -> int:
        entry = found[place][1]
        return 0 if isinstance(entry, Model) else 1 if entry.usual_host else 2

    for place in sorted(range(len(found)), key=precedence):
        name, entry = found[place]
        has_task = not opened or (isinstance(entry, Model) and task in entry.tasks)
        model = hosted(name, entry, task if has_task else None, next(iter(opened.values()), None))
        opened[place] = adjust(place, model) if adjust else model
    return [opened[place] for place in range(len(found))]


def _from_file(path: Path) -> tuple[Any, Sequence[Any]]:
    """The model, and the schemes that a Python file declares beside it."""
    if path.suffix.lower() == ".py":
        return _from_python(path)
    if path.suffix.lower() == ".mat":
        from graphs.formats.spm.replay import read as read_struct

        return read_struct(path), ()
    from graphs.formats.networks import read

    return read(path), ()


@contextmanager
def beside(path: Path) -> Iterator[None]:
    """A model's file can import those in its folder, as a script can."""
    sys.path.append(folder := str(path.resolve().parent))
    try:
        yield
    finally:
        sys.path.remove(folder)


def _from_python(path: Path) -> tuple[Any, Sequence[Any]]:
    from graphs.agents.agent import Level
    from graphs.inference.methods import as_scheme, is_users
    from zoo.model import Model, is_declaration
    from zoo.tasks.rules import Baseline, LearningRule

    _USER_FILES.add(path)
    with reading(path):
        try:
            with beside(path):
                defined = runpy.run_path(str(path), run_name="user_model")
        except OSError as error:
            if error.filename is not None and Path(error.filename).resolve() == path.resolve():
                raise
            raise _at_line(error, path) from None
        except Exception as error:
            raise _at_line(error, path) from None
        # An instance comes after its class, and so takes its place.
        schemes = [as_scheme(own) for own in defined.values() if is_users(own) and "name" in dir(own)]
        if "model" in defined:
            if not (is_declaration(model := defined["model"]) or isinstance(model, Model | Baseline | LearningRule)):
                raise ModelError(
                    f"Its `model` must be a model, a task, a graph or a learning rule, not {type(model).__name__}."
                )
            return model, schemes
        candidates = [name for name, value in defined.items() if isinstance(value, Model) or is_declaration(value)]
        candidates = [name for name in candidates if not isinstance(defined[name], Level)]
        candidates = [
            name for name in candidates if getattr(defined[name], "base", None) or hasattr(defined[name], "world")
        ] or candidates
        if len(candidates) != 1:
            raise ModelError(f"It declares {len(candidates)} models. Assign the one to use to the name `model`.")
        return defined[candidates[0]], schemes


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
