"""SPM's `MDP` struct arrays in MAT files: read one, solve it as `spm_MDP_VB_X` would, and write the result."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
from scipy.special import digamma, gammaln

from graphs.agents.active_inference.planning import HABITS
from graphs.agents.agent import Agent
from graphs.agents.run import Run
from graphs.core.arrays import Array, normalise, softmax
from graphs.core.errors import ModelError, listing
from graphs.core.files import reading, writing
from graphs.core.limits import check_memory
from graphs.formats.arrays import as_table, from_arrays
from graphs.inference.discrete.message_passing import floored_log

Struct = dict[str, Any]

UNSUPPORTED = {
    "U": "policies of one move",
    "c": "learned preferences",
    **dict.fromkeys(["link", "linkC", "linkE", "MDP", "factor"], "hierarchical models"),
    **dict.fromkeys(["demi", "DEM", "VOX", "FCN"], "outcomes from other routines"),
}
SCALARS = {"alpha": 512.0, "beta": 1.0, "eta": 1.0, "zeta": 3.0, "tau": 4.0, "erp": 4.0}
COUNTS = ("a", "b", "d")
STALE = ("xn", "vn", "rt", "O")
"""Results of an earlier run in SPM that are not computed here."""


def _dense(value: Any, name: str) -> Array:
    check_memory(math.prod(np.shape(value)), f"The field '{name}'", "Use a smaller model.")
    array = value.toarray() if scipy.sparse.issparse(value) else np.asarray(value)
    if array.dtype.kind not in "fiub":
        raise ModelError(f"The field '{name}' must hold numbers.")
    return array.astype(float)


def _cells(trial: Struct, name: str) -> list[Array]:
    value = trial[name]
    return [_dense(cell, name) for cell in (value.ravel("F") if value.dtype == object else [value])]


def _with_axes(array: Array, axes: int, name: str) -> Array:
    """MATLAB drops trailing axes of length 1, and gives a vector two."""
    if axes == 1 and array.size == max(array.shape):
        return array.ravel()
    if array.ndim > axes:
        raise ModelError(f"The field '{name}' has {array.ndim} axes, but should have {axes}.")
    return array.reshape(array.shape + (1,) * (axes - array.ndim))


def _whole(array: Array, name: str) -> Array:
    if not (np.isfinite(array) & (array == array.round()) & (array >= 0)).all():
        raise ModelError(f"The field '{name}' must hold whole numbers, counted from 1.")
    return array.astype(int) - 1


def _arrays(trial: Struct) -> dict[str, Any]:
    """One trial's model, as `from_arrays` takes it."""
    for name, meaning in UNSUPPORTED.items():
        if name in trial:
            raise ModelError(f"The field '{name}' ({meaning}) is not supported.")
    if "n" in trial and _dense(trial["n"], "n").any():
        raise ModelError("The field 'n' (outcomes made by an agent) is not supported.")
    if "O" in trial and not ("o" in trial and _dense(trial["o"], "o").all()):
        raise ModelError("The field 'O' (outcomes as likelihoods) is not supported. Give them in 'o'.")
    if missing := [name for name in ("V", "A", "B") if name not in trial and name.lower() not in trial]:
        raise ModelError(f"The struct has no field {listing(missing)}.")
    count = len(_cells(trial, "B" if "B" in trial else "b"))
    arrays: dict[str, Any] = {"V": _whole(_with_axes(_dense(trial["V"], "V"), 3, "V"), "V").swapaxes(0, 1)}
    for name in trial.keys() & set("AaBbDd"):
        arrays[name] = [
            _with_axes(cell, {"a": count + 1, "b": 3, "d": 1}[name.lower()], name) for cell in _cells(trial, name)
        ]
    if "C" in trial:
        arrays["C"] = [cell.reshape(-1, 1) if 1 in cell.shape else cell for cell in _cells(trial, "C")]
    arrays |= {name: _dense(trial[name], name).ravel() for name in ("E", "e") if name in trial}
    for name, default in SCALARS.items():
        if name in trial and np.size(trial[name]) != 1:
            raise ModelError(f"The field '{name}' must be one number.")
        arrays[name] = _dense(trial[name], name).item() if name in trial else default
    return arrays


def _names(trial: Struct, field: str, arrays: list[Array], taken: set[str]) -> dict[str, range] | None:
    """Node names from SPM's `Aname` or `Bname`, if they are usable."""
    names = ["".join(map(str, np.ravel(cell))) for cell in np.ravel(trial.get(field, []))]
    usable = all(names) and len(set(names) - taken - {"step"}) == len(names) == len(arrays)
    return {name: range(1, len(own) + 1) for name, own in zip(names, arrays, strict=True)} if usable else None


def _load(path: Any) -> list[Struct]:
    try:
        variables = scipy.io.loadmat(path, appendmat=False)
    except NotImplementedError:
        raise ModelError("It is a version 7.3 MAT file. Save it with save(file, 'MDP', '-v7').") from None
    except Exception as error:  # SciPy raises many kinds for a damaged file
        raise ModelError(f"It is not a readable MAT file ({error}).") from None
    structs = {
        name: value for name, value in variables.items() if getattr(getattr(value, "dtype", None), "names", None)
    }
    if "MDP" not in structs and len(structs) != 1:
        raise ModelError(f"It must hold a struct array named MDP. Its structs: {listing(structs)}.")
    array = structs.get("MDP", next(iter(structs.values())))
    if array.shape[0] != 1 or array.ndim != 2 or not array.size:
        raise ModelError(f"MDP must be one row of trials, not {array.shape}. Several rows are interacting agents.")
    return [{name: trial[name] for name in array.dtype.names if 0 not in trial[name].shape} for trial in array[0]]


def _agent(trial: Struct) -> Agent:
    arrays = _arrays(trial)
    factors = _names(trial, "Bname", arrays.get("B") or arrays["b"], set())
    outcomes = _names(trial, "Aname", arrays.get("A") or arrays["a"], set(factors or ()))
    return from_arrays(**arrays, factors=factors, outcomes=outcomes)


def read(path: str | os.PathLike[str]) -> Agent:
    """The agent of the first trial."""
    with reading(path) as file:
        return _agent(_load(file)[0])


def _nodes(agent: Agent) -> dict[str, list[str]]:
    world = agent.world.blueprint
    chance = world.of_kind("chance")
    return {
        "s": [node.name for node in chance if not node.observed],
        "o": [node.name for node in chance if node.observed],
        "u": [node.name for node in world.of_kind("decision")],
    }


def _given(agent: Agent, trial: Struct, opening: dict[str, Any]) -> dict[str, Array]:
    """One trial's parameter values, and the states, outcomes and actions that it fixes."""
    arrays, steps = _arrays(trial), agent.world.count_steps()
    for name in ("V", "tau", "erp"):
        if not np.array_equal(arrays[name], opening[name]):
            raise ModelError(f"The field '{name}' differs from the first trial's, which is not supported.")
    given: dict[str, Any] = {name: min(arrays[name], 1e300) for name in ("alpha", "beta", "eta", "zeta")}
    given |= {"E": arrays["E"]} if "E" in arrays else {}
    for letter in "ABCD":
        listed = arrays.get(letter, arrays.get(letter.lower(), []) if letter in "AB" else [])
        given |= {f"{letter}{index + 1}": as_table(letter, own) for index, own in enumerate(listed)}
    for name, value in given.items():
        if np.shape(value) != np.shape(agent.parameters[name].default):
            raise ModelError(f"{name} has another shape than in the first trial.")
    for field, names in _nodes(agent).items():
        numbers = np.full((steps, len(names)), -1)
        if field in trial:
            own = _whole(_dense(trial[field], field), field)
            # SPM fills these by linear index, so a vector gives the first step.
            if own.size > numbers.size or (min(own.shape) > 1 and len(own) != len(names)):
                raise ModelError(f"The field '{field}' must have {len(names)} rows and at most {steps} columns.")
            numbers.flat[: own.size] = own.ravel("F")
        for name, own in zip(names, numbers.T, strict=True):
            if own.max() >= (size := agent.world.blueprint.sizes[name]):
                raise ModelError(
                    f"The field '{field}' holds {own.max() + 1} for '{name}', which runs from 1 to {size}."
                )
            given[name] = own
    return given


def _cell(arrays: list[Array]) -> Array:
    cell = np.empty((1, len(arrays)), object)
    for index, array in enumerate(arrays):
        cell[0, index] = array[:, None] if array.ndim == 1 else array
    return cell


def _complexity(after: Array, before: Array) -> float:
    """Minus the divergence between Dirichlet counts, over the cells that are not zero."""
    used, total_after, total_before = before > 0, after.sum(0), before.sum(0)
    new, old = np.where(used, after, 1.0), np.where(used, before, 1.0)
    sums = [np.where(total_before > 0, own, 1.0) for own in (total_after, total_before)]
    cells = gammaln(old) - gammaln(new) + (new - old) * (digamma(new) - digamma(sums[0]))
    return -float(cells.sum() + (gammaln(sums[0]) - gammaln(sums[1])).sum())


def _solved(agent: Agent, trial: Struct, run: Run, n: int, counts: dict[str, list[Array]]) -> Struct:
    """Trial `n` in SPM's fields and shapes. `counts` moves on from before the trial to after it."""
    nodes, detail, steps = _nodes(agent), run.detail, agent.world.count_steps()
    solved = {name: value for name, value in trial.items() if name not in STALE}
    solved |= {field: np.array([run.states[name][n] + 1.0 for name in names]) for field, names in nodes.items()}
    probabilities = np.zeros((*(agent.world.blueprint.sizes[name] for name in nodes["u"]), steps - 1))
    for move, (actions, own) in enumerate(zip(detail["actions"], detail["action_probabilities"], strict=True)):
        probabilities[(*actions[n].T, move)] = own[n]
    posterior, energy, tonic = (
        detail["policy_posterior"][n],
        detail["free_energy"][n],
        detail["precision_updates"][n].ravel(),
    )
    preferences = _arrays(trial).get("C") or [np.zeros((agent.world.blueprint.sizes[name], 1)) for name in nodes["o"]]
    solved |= {
        "u": solved["u"][:, :-1],
        "T": float(steps),
        "P": probabilities,
        "R": posterior.T,
        "F": energy.T,
        "G": detail["expected_free_energy"][n].T,
        "H": (posterior * (energy - floored_log(posterior) + floored_log(detail["policy_prediction"][n]))).sum(1),
        "w": run.precision[n],
        "X": _cell([run.beliefs[name][n, -1].T for name in nodes["s"]]),
        "Q": _cell([detail["beliefs_by_policy"][name][n].swapaxes(0, 1) for name in nodes["s"]]),
        "C": _cell([floored_log(softmax(np.broadcast_to(own[:, :steps], (len(own), steps)))) for own in preferences]),
        "un": detail["policy_updates"][n].reshape(len(tonic), -1).T,
        "wn": tonic[:, None],
        "dn": (8 * np.gradient(tonic) + tonic / 8)[:, None],
    }
    solved |= {name: _cell([normalise(own) for own in _cells(trial, name)]) for name in "AB" if name in trial}
    keys = {"a": nodes["o"], "b": nodes["s"], "d": [f"{name}[0]" for name in nodes["s"]], "e": [HABITS]}
    for name, before in counts.items():
        counts[name] = [np.moveaxis(run.memory[key][n], -1, 0) for key in keys[name]]
        solved[name] = counts[name][0][:, None] if name == "e" else _cell(counts[name])
        solved[f"F{name}"] = np.array(list(map(_complexity, counts[name], before)))
    return solved


def replay(source: str | os.PathLike[str], target: str | os.PathLike[str], *, method: Any = None, seed: int = 0) -> int:
    """Solve every trial of `source` and write `MDP` to `target`; returns the number of trials.

    States, outcomes and actions that the file gives are kept, and the rest are sampled.
    """
    with reading(source) as file:
        trials = _load(file)
        agent, opening, by_trial = _agent(trials[0]), _arrays(trials[0]), []
        for number, trial in enumerate(trials, 1):
            try:
                by_trial.append({**agent.parameters.values, **_given(agent, trial, opening)})
            except ModelError as error:
                raise ModelError(f"Trial {number}: {error}") from None
        given = {name: np.stack([own[name] for own in by_trial]) for name in by_trial[0]}
        run = agent.run(len(trials), given, method=method, seed=seed)
    counts = {name: opening[name] for name in COUNTS if name in opening} | (
        {"e": [opening["e"]]} if "e" in opening else {}
    )
    solved = [_solved(agent, trial, run, n, counts) for n, trial in enumerate(trials)]
    fields = list(dict.fromkeys(name for trial in solved for name in trial))
    array = np.empty((1, len(solved)), [(name, object) for name in fields])
    for n, trial in enumerate(solved):
        array[0, n] = tuple(trial.get(name, np.zeros((0, 0))) for name in fields)
    with writing(target) as draft:
        scipy.io.savemat(draft, {"MDP": array}, appendmat=False, do_compression=True, long_field_names=True)
    return len(solved)
