"""Evidence as users give it, checked and turned into (step, case) arrays."""

import contextlib
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from graphs.core.arrays import Array
from graphs.core.errors import ModelError, listing, unknown
from graphs.core.limits import check_memory
from graphs.declare.blueprint import Blueprint
from graphs.declare.network import Network
from graphs.declare.nodes import DISCRETE, Node
from graphs.declare.tables import default_inputs

BLANKS = ("", "na", "nan", "n/a", "<na>", "null")
STEP_NAME = re.compile(r"(.+)\[(\d+)\]")


@dataclass(frozen=True)
class Evidence:
    series: dict[str, Array]
    """(step, case): state numbers with -1 for unobserved, or readings with NaN."""
    steps: int
    index: pd.Index | None
    """The labels of a table's rows, or None for a single case."""
    soft: dict[str, Array] = field(default_factory=dict)
    """(step, state, case) likelihoods, which are 1 where there is no soft evidence."""

    @property
    def cases(self) -> int:
        return 1 if self.index is None else len(self.index)

    def row(self, case: int) -> str:
        return row_name(self.index, case)


def row_name(index: pd.Index | None, case: int) -> str:
    return "" if index is None else f" in row {index[case]}"


def is_blank(value: Any) -> bool:
    """`None` is how Python's programs write a gap, whereas `none` is a word that labels use."""
    text = str(value).strip()
    return text == "None" or text.lower() in BLANKS


def state_number(states: Sequence[Hashable], value: Any) -> int | None:
    """The place of a state, -1 for a blank, or None if there is no such state.

    Files and spreadsheets turn TRUE into True and 1 into 1.0, so a value that can mean only one state is taken.
    """
    if isinstance(value, str) and value in states:
        return states.index(value)
    if value is None:
        return -1
    text = str(value).strip()
    for spelling in (str, lambda name: str(name).lower(), to_number):
        wanted = spelling(text)
        if len(matches := [place for place, state in enumerate(states) if spelling(state) == wanted]) == 1:
            return matches[0]
    return -1 if is_blank(value) else None


def to_number(value: Any) -> float:
    with contextlib.suppress(TypeError, ValueError):
        return float({"true": 1, "false": 0}.get(str(value).lower(), value))
    return np.nan


def encode(node: Node, values: Any, index: pd.Index | None = None) -> Array:
    """One column or list of values."""
    if isinstance(values, list):
        distinct, places = values, np.arange(len(values))
    elif node.kind not in DISCRETE and values.dtype.kind in "fiu" and not np.isinf(values).any():
        return values.to_numpy(float, na_value=np.nan)
    else:
        try:
            places, distinct = pd.factorize(np.asarray(values) if values.dtype.kind == "O" else values)
        except TypeError:
            raise ModelError(f"Column '{node.name}' must hold one value a cell.") from None
    found: list[Any] = []
    for place, value in enumerate(distinct):
        if node.kind in DISCRETE:
            found.append(state_number(node.states, value))
        else:
            found.append(np.nan if is_blank(value) else to_number(value) if np.isfinite(to_number(value)) else None)
        if found[-1] is None:
            where = f"'{node.name}'{row_name(index, int(np.argmax(places == place)))}"
            if node.kind in DISCRETE:
                raise unknown("state", value, node.states, f"of node {where}")
            raise ModelError(f"Node {where} takes a finite number, not '{value}'.")
    return np.array([*found, -1 if node.kind in DISCRETE else np.nan])[places]


def likelihoods_of(node: Node, given: Mapping | pd.Series, where: str) -> np.ndarray:
    """Soft evidence, in the order of the node's states."""
    if node.kind != "chance":
        raise ModelError(f"Soft evidence is for discrete chance nodes, and '{node.name}' is a {node.kind}.")
    found = np.full(len(node.states), np.nan)
    for state, value in given.items():
        if (place := state_number(node.states, state)) is None or place < 0:
            raise unknown("state", state, node.states, f"of node '{node.name}'{where}")
        found[place] = to_number(value)
    if not (np.isfinite(found).all() and found.min() >= 0 and found.max() > 0):
        raise ModelError(
            f"Soft evidence on '{node.name}'{where} needs a likelihood for each of {listing(node.states)}: numbers "
            "that are not negative, and not all 0."
        )
    return found


def as_soft(node: Node, value: Any) -> Mapping | pd.Series | None:
    """A mapping from state to likelihood, which files and commands spell `wet:0.8|dry:0.2`."""
    if isinstance(value, str) and "|" in value and node.states and state_number(node.states, value) is None:
        pairs = [part.rpartition(":") for part in value.split("|")]
        return {state: likelihood for state, _, likelihood in pairs} if all(colon for _, colon, _ in pairs) else None
    is_by_state = isinstance(value, pd.Series) and node.states and set(value.index) == set(node.states)
    return value if isinstance(value, Mapping) or is_by_state else None


def separated(node: Node, values: Any, index: pd.Index | None = None) -> tuple[Array, np.ndarray | None]:
    """The codes of a column or list, and its (state, place) likelihoods if any entry is soft."""
    try:
        return encode(node, values, index), None
    except ModelError:
        soft = {place: own for place, value in enumerate(values) if (own := as_soft(node, value)) is not None}
        if not soft:
            raise
    likelihoods = np.ones((len(node.states), len(values)))
    for place, own in soft.items():
        likelihoods[:, place] = likelihoods_of(node, own, row_name(index, place))
    return encode(node, [None if place in soft else value for place, value in enumerate(values)], index), likelihoods


def locate(blueprint: Blueprint, name: Any) -> tuple[Node, int | None]:
    """The node behind `mood` or `mood[2]`, and the step if one is given."""
    if name in blueprint.nodes:
        return blueprint.nodes[name], None
    text = str(name).strip()
    matches = [node for node in blueprint.nodes.values() if str(node.name).lower() == text.lower()]
    if len(matches) == 1:
        return matches[0], None
    if (match := STEP_NAME.fullmatch(text)) and blueprint.repeats((node := locate(blueprint, match[1])[0]).name):
        return node, int(match[2])
    raise unknown("node", name, blueprint.nodes)


def read_evidence(network: Network, given: Mapping | pd.DataFrame | None, steps: int | None = None) -> Evidence:
    blueprint, index = network.blueprint, None
    if isinstance(given, pd.DataFrame):
        index = given.index
        if not len(index):
            raise ModelError("The table of evidence has no rows.")
    elif not (given is None or isinstance(given, Mapping | pd.Series)):
        raise ModelError(f"Evidence is a mapping from node to state or a DataFrame, not {type(given).__name__}.")
    columns: dict[tuple[str, int], Array] = {}
    soft: dict[tuple[str, int], Array] = {}
    for name, value in () if given is None else given.items():
        node, step = locate(blueprint, name)
        if node.kind == "utility":
            raise ModelError(f"'{name}' is a utility, which cannot be observed.")
        whole_series = step is None and blueprint.repeats(node.name)
        listed = index is None and isinstance(value, list | tuple | np.ndarray | pd.Series) and np.ndim(value) == 1
        if whole_series and not listed:
            raise ModelError(f"'{name}' repeats at each step. Give a list, or name the step, as in '{name}[0]'.")
        if whole_series:
            codes, likelihoods = separated(node, list(value))
            new = dict(enumerate(codes[:, None]))
            by_step = {} if likelihoods is None else dict(enumerate(likelihoods.T[..., None]))
        else:
            codes, likelihoods = separated(node, [value] if index is None else value, index)
            new, by_step = {step or 0: codes}, {} if likelihoods is None else {step or 0: likelihoods}
        soft |= {(node.name, when): own for when, own in by_step.items()}
        for step, codes in new.items():
            if columns.setdefault((node.name, step), codes) is not codes:
                raise ModelError(f"The evidence gives '{blueprint.label((node.name, step))}' twice.")
    reached = max((step + 1 for name, step in columns if blueprint.repeats(name)), default=0)
    steps = network.count_steps(max(reached, network.steps or 0) or None if steps is None else steps)
    if reached > steps:
        raise ModelError(f"The evidence covers {reached} steps, but only {steps} were asked for.")
    series = _series(blueprint, columns, steps, 1 if index is None else len(index))
    by_node: dict[str, Any] = {name: np.ones((len(series[name]), *own.shape)) for (name, _), own in soft.items()}
    for (name, when), own in soft.items():
        by_node[name][when] = own
    return Evidence(series, steps, index, by_node)


def _series(blueprint: Blueprint, columns: dict[tuple[str, int], Array], steps: int, cases: int) -> dict[str, Array]:
    series: dict[str, Array] = {}
    repeating = {name for name, _ in columns if blueprint.repeats(name)}
    check_memory(8 * len(repeating) * steps * cases, f"{cases:,} cases of {steps:,} steps")
    for (name, step), codes in columns.items():
        if not blueprint.repeats(name):
            series[name] = codes[None]
            continue
        if name not in series:
            series[name] = np.full((steps, cases), -1 if name in blueprint.sizes else np.nan)
        series[name][step] = codes
    for name, default in default_inputs(blueprint, steps).items():
        own = np.asarray(series.get(name, default))
        series[name] = np.where(np.isnan(own), default[: len(own)], own)
    return series
