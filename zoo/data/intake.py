"""Participants' data: from a table with one row a trial to each person's arrays, with every code checked."""

from __future__ import annotations

import functools
import hashlib
import os
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from graphs.core.arrays import Array
from graphs.core.errors import ModelError, listing, unknown
from graphs.formats.sheets import from_text, plain, read_table, with_decimal_points
from graphs.inference.evidence import is_blank, state_number, to_number
from zoo.tasks.task import Columns, Role, Task

MOST_ROWS_A_PERSON = 1_000_000
SIGNED = {1: 1, -1: 0}


@dataclass(frozen=True)
class Layout:
    """How a table differs from what the task expects.

    `columns` maps roles to columns; the role `block` marks where beliefs start afresh. `codes` maps, for a role, all
    of the table's values to the task's codes, or to None for missing. `scales` gives a rating's range, `reverse`
    lists ratings on which high is bad, and `where` keeps the rows with these values.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    codes: Mapping[str, Mapping[Any, Hashable | None]] = field(default_factory=dict)
    scales: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    reverse: Sequence[str] = ()
    where: Mapping[str, Hashable] = field(default_factory=dict)


@dataclass(frozen=True)
class Data:
    """`rows`, by person and time, holds `person`, `position`, `trial`, `block`, `reset`, and each role in numbers."""

    subjects: pd.Index
    rows: pd.DataFrame
    roles: tuple[Role, ...]
    original: pd.DataFrame
    """The table as read, in the same order."""
    understood: list[str]

    def __len__(self) -> int:
        return len(self.subjects)

    @property
    def responses(self) -> Array:
        """How many each person gave."""
        given = (self.rows[[role.name for role in self.roles if role.response]] >= 0).sum(axis=1)
        return np.bincount(self.rows["person"], given, len(self)).astype(int)

    @property
    def lengths(self) -> Array:
        return self.rows.groupby("person")["position"].max().to_numpy() + 1

    @property
    def digest(self) -> str:
        """Of the data as understood, so that the order of rows and the way of saving do not change it."""
        return hashlib.sha256(
            (self.rows.to_csv(index=False) + repr(list(map(str, self.subjects)))).encode()
        ).hexdigest()

    def padded(self, people: Array, multiple: int) -> Columns:
        """(row, person) arrays, filled up with missing values."""
        own = self.rows[self.rows["person"].isin(people)]
        shape = (-(-(own["position"].max() + 1) // multiple) * multiple, len(people))
        at = own["position"].to_numpy(), pd.Index(people).get_indexer(own["person"])
        fillers = {role.name: -1 if role.codes else np.nan for role in self.roles} | {
            "reset": False,
            "block": 0,
            "present": False,
        }
        columns = {name: np.full(shape, filler) for name, filler in fillers.items()}
        for name, column in columns.items():
            column[at] = True if name == "present" else own[name]
        return columns

    def subset(self, people: Array) -> Data:
        own = self.rows["person"].isin(people).to_numpy()
        rows = self.rows[own].assign(person=lambda kept: np.searchsorted(people, kept["person"])).reset_index(drop=True)
        return Data(self.subjects[people], rows, self.roles, self.original[own], self.understood)

    def with_people(self, source: Any, subject: str = "subject") -> Data:
        """With the columns of a table that has one row a person, for groups and covariates."""
        table = (
            source
            if isinstance(source, pd.DataFrame)
            else read_table(source, lambda name: plain(name) == plain(subject))
        )
        ids = pd.Index(table[find_column(table, subject)].map(from_text).astype(str))
        if ids.has_duplicates:
            raise ModelError(f"The table of people lists {listing(ids[ids.duplicated()].unique())} more than once.")
        places = ids.get_indexer(self.subjects.astype(str))
        if (places < 0).any():
            raise ModelError(f"The table of people lacks the subjects {listing(self.subjects[places < 0])}.")
        new = {name: table[name].to_numpy()[places[self.rows["person"]]] for name in table if name not in self.original}
        return replace(self, original=self.original.assign(**new))

    def column(self, name: str) -> pd.Series:
        return self.original[find_column(self.original, name)]


def find_column(table: pd.DataFrame, name: str) -> Any:
    matches = [own for own in table.columns if own == name] or [
        own for own in table.columns if plain(own) == plain(name)
    ]
    if len(matches) > 1:
        raise ModelError(f"{len(matches)} columns are named '{name}'. Rename all but one.")
    if not matches:
        raise unknown("column", name, table.columns)
    return matches[0]


def converted(column: pd.Series, convert: Callable[[Any], Any], allowed: str) -> Array:
    """Convert each distinct value once. `convert` gives None for one that is not allowed."""
    places, distinct = pd.factorize(column, use_na_sentinel=False)
    found = [convert(value) for value in distinct]
    if None in found:
        row = int(np.argmax(places == found.index(None)))
        raise ModelError(
            f"Row {column.index[row]}, column '{column.name}': '{column.iloc[row]}' is not allowed. Expected {allowed}."
        )
    return np.array(found)[places]


def numbers(column: pd.Series, low: float = -np.inf, high: float = np.inf, blanks: bool = True) -> Array:
    def convert(value: Any) -> float | None:
        number = to_number(value)
        return (
            np.nan if blanks and is_blank(value) else number if np.isfinite(number) and low <= number <= high else None
        )

    return converted(
        with_decimal_points(column), convert, "a number" + f" from {low:g} to {high:g}" * np.isfinite(low).item()
    )


def encode(column: pd.Series, role: Role, layout: Layout) -> tuple[Array, str]:
    """A role's column in numbers, and a description of its codes."""
    declared: Any = layout.codes.get(role.name)
    if not role.codes or role.scale:
        if declared:
            column = column.where(
                converted(column, lambda value: state_number(list(declared), value) in (None, -1), ""), None
            )
        if any(code is not None for code in (declared or {}).values()):
            raise ModelError(f"'{role.name}' holds numbers, so its codes can only mark missing values.")
        if not role.scale:
            return numbers(column), "numbers"
        low, high = layout.scales.get(role.name, role.scale)
        if not low < high:
            raise ModelError(f"The scale of '{role.name}' must run from low to high, not from {low:g} to {high:g}.")
        share, backward = (numbers(column, low, high) - low) / (high - low), role.name in layout.reverse
        bins = np.floor((1 - share if backward else share) * (len(role.codes) - 1) + 0.5 + 1e-9)
        return np.nan_to_num(bins, nan=-1).astype(
            int
        ), f"{low:g} to {high:g}{', reversed,' * backward} in {len(role.codes)} bins"
    column = with_decimal_points(column) if all(isinstance(code, int | float) for code in role.codes) else column
    if declared is None and not role.response and set(role.codes) == {0, 1}:
        used = {to_number(value) for value in column.unique() if not is_blank(value)}
        declared = SIGNED if used == {-1, 1} else None
    codes = dict(declared or {code: code for code in role.codes})
    targets = [state_number(role.codes, code) for code in codes.values()]
    if None in targets:
        raise unknown("code", list(codes.values())[targets.index(None)], role.codes, f"for '{role.name}'")
    place = converted(
        column, lambda value: state_number(list(codes), from_text(value)), f"{listing(codes)}, or an empty cell"
    )
    described = (
        listing(f"{value} as {'missing' if code is None else code}" for value, code in codes.items())
        if declared
        else listing(codes)
    )
    return np.array([*targets, -1])[place], described


def is_value(wanted: Any, cell: Any) -> bool:
    return state_number([wanted], cell) == 0


def natural(label: Any) -> tuple:
    return (
        *((0, int(part), "") if part.isdecimal() else (1, 0, part.lower()) for part in re.split(r"(\d+)", str(label))),
        (2, 0, str(label)),
    )


def ranked(column: pd.Series) -> tuple[Array, list]:
    """Labels as they were typed, numbered in an order that does not depend on the rows'."""
    labels = sorted(column.dropna().unique(), key=natural)
    rank = {label: place for place, label in enumerate(labels)}
    return converted(column, lambda value: None if pd.isna(value) or value == "" else rank[value], "a label"), labels


def arrange(rows: pd.DataFrame, subjects: list, rows_a_trial: int) -> pd.DataFrame:
    """Put each person's rows in order, with each block starting a new trial of the model."""
    if (repeats := rows.duplicated(["person", "block", "trial"])).any():
        again = rows[repeats].iloc[0]
        same = rows.index[(rows[["person", "block", "trial"]] == again[["person", "block", "trial"]]).all(axis=1)]
        raise ModelError(
            f"Row {same[1]} repeats trial {again['trial']:g} of subject {subjects[int(again['person'])]} from row "
            f"{same[0]}. "
            "If trials restart in each block, name the column with the role 'block'."
        )
    restarts = rows.duplicated(["person", "trial"]).groupby(rows["person"].to_numpy()).transform("any").to_numpy()
    rows = rows.iloc[np.lexsort((rows["trial"], rows["block"] * restarts, rows["person"]))]
    reset = (rows[["person", "block"]].diff() != 0).any(axis=1).to_numpy()
    run = reset.cumsum() - 1
    # Where several rows make a trial, a dropped row must leave a gap, or all later ones would shift.
    step = np.where(reset, 0, rows["trial"].diff().round().clip(lower=1) if rows_a_trial > 1 else 1).cumsum()
    within = (step - step[reset][run]).astype(int)
    room = pd.Series(-(-(within[np.append(reset[1:], True)] + 1) // rows_a_trial) * rows_a_trial)
    position = within + (room.groupby(rows["person"].to_numpy()[reset]).cumsum() - room).to_numpy()[run]
    if position.max() >= MOST_ROWS_A_PERSON:
        raise ModelError(
            f"One person's trials span {position.max() + 1:,} rows, and the limit is {MOST_ROWS_A_PERSON:,}."
        )
    return rows.assign(position=position, reset=reset)


def read_data(source: Any, task: Task, layout: Layout | None = None) -> Data:
    """`source` is a CSV, TSV or xlsx file, a DataFrame, or data that has been read already."""
    if not isinstance(layout := layout or Layout(), Layout):
        raise ModelError(f"The layout is a zoo.Layout, as in Layout(columns={{'choice': 'resp'}}), not {layout!r}.")
    if isinstance(source, Data):
        if {role.name: role.codes for role in source.roles} == {role.name: role.codes for role in task.roles}:
            return source
        raise ModelError("These data were read for a task with other roles.")
    roles = {role.name: role for role in task.roles}
    if not any(role.response for role in task.roles):
        raise ModelError("This model gives no response, so it cannot be fitted. It needs a decision or a rating.")
    for given, allowed in (
        (layout.columns, ["subject", "trial", "block", *roles]),
        (layout.codes, roles),
        ([*layout.scales, *layout.reverse], [n for n, r in roles.items() if r.scale]),
    ):
        for name in set(given) - set(allowed):
            raise unknown("role", name, allowed)
    names = {name: name for name in ("subject", "trial", *["block"] * task.blocks, *roles)} | dict(layout.columns)
    if isinstance(source, pd.DataFrame):
        return _from_table(source, task, layout, names)
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"Data are a file or a DataFrame, not {type(source).__name__}.")
    wanted = {plain(name) for name in names.values()}
    table = read_table(source, lambda name: plain(from_text(name)) in wanted).rename(columns=from_text)
    try:
        return _from_table(table, task, layout, names)
    except ModelError as error:
        raise ModelError(f"{source}: {error}") from None


def _from_table(table: pd.DataFrame, task: Task, layout: Layout, names: dict[str, str]) -> Data:
    table = table.dropna(how="all")
    for name, value in layout.where.items():
        table = table[converted(table[find_column(table, name)], functools.partial(is_value, value), "")]
    if table.empty:
        raise ModelError(
            "No rows are left" + "".join(f" with {name} = {value}" for name, value in layout.where.items()) + "."
        )
    optional = ({role.name for role in task.roles if not role.required} | {"block"}) - set(layout.columns)
    present = {plain(name) for name in table.columns}
    if absent := [role for role, name in names.items() if plain(name) not in present and role not in optional]:
        raise ModelError(
            f"{unknown('column', names[absent[0]], table.columns)} Say which one holds the role '{absent[0]}'."
        )
    columns = {role: table[find_column(table, name)] for role, name in names.items() if plain(name) in present}
    person, subjects = ranked(columns["subject"])
    rows = pd.DataFrame(
        {"person": person, "trial": numbers(columns["trial"], blanks=False), "place": np.arange(len(table))},
        table.index,
    )
    rows["block"] = ranked(columns["block"])[0] + 1 if "block" in columns else 1
    notes = []
    for role in task.roles:
        if role.name in columns:
            rows[role.name], codes = encode(columns[role.name], role, layout)
            missing = int((~(rows[role.name] >= 0) if role.codes else rows[role.name].isna()).sum())
            notes.append(f"{role.name}: column '{columns[role.name].name}', {codes}; {missing:,} empty")
        else:
            rows[role.name] = -1 if role.codes else np.nan
            notes.append(f"{role.name}: no column, so never observed")
    rows = arrange(rows, subjects, task.rows_a_trial)
    counts = np.bincount(person)
    each = f"{counts.min()}" + f" to {counts.max()}" * bool(np.ptp(counts))
    resets = f"; beliefs start afresh with each value of '{columns['block'].name}'" if "block" in columns else ""
    understood = [f"{len(subjects):,} people, {len(rows):,} trials ({each} each){resets}", *notes]
    index = pd.Index([from_text(subject) for subject in subjects], name="subject")
    return Data(
        index, rows.drop(columns="place").reset_index(drop=True), task.roles, table.iloc[rows["place"]], understood
    )
