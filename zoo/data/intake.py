"""Participants' data: from a table with one row a trial to each person's arrays, with every code checked."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from graphs.core.errors import ModelError, listing, unknown
from graphs.formats.sheets import from_text, plain, read_table, with_decimal_points
from graphs.inference.evidence import is_blank, state_number, to_number
from zoo.data.cells import converted, find_column, numbers, ranked
from zoo.data.order import arrange, block_lengths, padded
from zoo.data.unscored import forced, goes_on, leave_unscored, onward_options, skip_after_unknown_moves
from zoo.tasks.roles import Role
from zoo.tasks.schedule import Schedule, one_a_trial
from zoo.tasks.task import Task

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
    rows_a_trial: int = 1
    parameters: tuple[str, ...] = ()
    """Those that the table sets trial by trial. `rows` holds each under its name in brackets."""

    def __len__(self) -> int:
        return len(self.subjects)

    @property
    def responses(self) -> np.ndarray:
        """How many each person gave."""
        given = (self.rows[[role.name for role in self.roles if role.response]] >= 0).sum(axis=1)
        return np.bincount(self.rows["person"], given, len(self)).astype(int)

    @property
    def lengths(self) -> np.ndarray:
        return self.rows.groupby("person")["position"].max().to_numpy() + 1

    @property
    def digest(self) -> str:
        """Of the data as understood, so that the order of rows and the way of saving do not change it."""
        return hashlib.sha256(
            (self.rows.to_csv(index=False) + repr(list(map(str, self.subjects)))).encode()
        ).hexdigest()

    def padded(self, people: np.ndarray) -> dict[str, np.ndarray]:
        """(row, person) arrays, filled up with missing values."""
        fillers = {role.name: -1 if role.codes else np.nan for role in self.roles}
        fillers |= {forced(role.name): -1 for role in self.roles if forced(role.name) in self.rows}
        return padded(self.rows, people, self.rows_a_trial, fillers | {f"({name})": np.nan for name in self.parameters})

    def schedule(self, task: Task, columns: Mapping[str, np.ndarray]) -> Schedule:
        """Padded columns as a design with the responses filled in."""
        states = {}
        for column in task.bound:
            codes, flag = columns[column.role.name], forced(column.role.name)
            series = column.decoded(np.maximum(codes, columns[flag]) if flag in columns else codes)
            if len(onward := onward_options(task, column)) == 1:
                series = np.where((series < 0) & goes_on(columns["present"], self.rows_a_trial), onward[0], series)
            states[column.node, column.step] = series
        parameters = {task.settable[name][0]: columns[f"({name})"] for name in self.parameters if name in task.settable}
        return Schedule(columns["reset"], columns["block"], states, parameters, present=columns["present"])

    def subset(self, people: np.ndarray) -> Data:
        own = self.rows["person"].isin(people).to_numpy()
        rows = self.rows[own].assign(person=lambda kept: np.searchsorted(people, kept["person"])).reset_index(drop=True)
        return replace(self, subjects=self.subjects[people], rows=rows, original=self.original[own])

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


def encode(column: pd.Series, role: Role, layout: Layout) -> tuple[np.ndarray, str]:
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
        (layout.columns, ["subject", "trial", "block", *roles, *task.settable]),
        (layout.codes, roles),
        ([*layout.scales, *layout.reverse], [n for n, r in roles.items() if r.scale]),
    ):
        for name in set(given) - set(allowed):
            raise unknown("role", name, allowed)
    names = {name: name for name in ("subject", "trial", "block", *roles)} | dict(layout.columns)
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
    for column in (column for column in task.bound if column.node in task.setup.ends):
        is_ending = np.isin(column.decoded(rows[column.role.name].to_numpy()), task.setup.ends[column.node])
        rows["ends"] = is_ending | rows.get("ends", False)
    for role in (role for role in task.roles if role.response and role.name in columns):
        flags = [flag for flag in map(forced, (role.name, names[role.name])) if plain(flag) in present]
        if flags:
            is_forced = numbers(table[find_column(table, flags[0])], 0, 1) > 0
            leave_unscored(rows, role.name, is_forced)
            notes.append(f"{role.name}: {is_forced.sum():,} forced, and not scored")
    parameters = []
    for name, column in parameter_columns(table, task, layout).items():
        if name in layout.columns or is_by_trial(table, name, person):
            rows[f"({name})"] = numbers(column, *task.settable[name][1].bounds)
            parameters.append(name)
            notes.append(f"{name}: a parameter, set for each trial by the column '{column.name}'")
        else:
            notes.append(f"{name}: the column is not used, as it changes within no one. Name it as a role to use it")

    rows, rows_a_trial = arrange(rows, subjects, task.rows_a_trial)
    if task.steps is None:
        task.check_horizon(block_lengths(rows))
    if count := skip_after_unknown_moves(rows, task, rows_a_trial):
        notes.append(f"{count:,} responses are not scored, as an earlier one of their trial is unknown")
    for role in (role for role in task.roles if role.response and role.once):
        rows[role.name] = scored_once(rows, role, rows_a_trial)
    counts = np.bincount(person)
    each = f"{counts.min()}" + f" to {counts.max()}" * bool(np.ptp(counts))
    resets = f"; beliefs start afresh with each value of '{columns['block'].name}'" if "block" in columns else ""
    understood = [f"{len(subjects):,} people, {len(rows):,} trials ({each} each){resets}", *notes]
    index = pd.Index([from_text(subject) for subject in subjects], name="subject")
    original, rows = table.iloc[rows["place"]], rows.drop(columns="place").reset_index(drop=True)
    return Data(index, rows, task.roles, original, understood, rows_a_trial, tuple(parameters))


def parameter_columns(table: pd.DataFrame, task: Task, layout: Layout) -> dict[str, pd.Series]:
    """The columns that the layout gives to a parameter, or that have the exact name of one."""
    taken = {plain(column) for column in layout.columns.values()}
    names = (name for name in task.settable if all(name != role.name for role in task.roles))
    listed = (name for name in names if name in layout.columns or (name in table and plain(name) not in taken))
    return {name: table[find_column(table, layout.columns.get(name, name))] for name in listed}


def is_by_trial(table: pd.DataFrame, name: str, person: np.ndarray) -> bool:
    """A column that changes within no one, and that no design forced, only says what made a simulated person."""
    return forced(name) in table or bool((table[name].groupby(person).nunique() > 1).any())


def scored_once(rows: pd.DataFrame, role: Role, rows_a_trial: int) -> np.ndarray:
    """A response that occurs once a trial, in the trial's first row alone."""
    people = np.arange(rows["person"].max() + 1)
    column = padded(rows, people, rows_a_trial, {role.name: -1})[role.name]
    by_trial = one_a_trial(role.name, column.reshape(-1, rows_a_trial, len(people)))
    trial, step = np.divmod(rows["position"].to_numpy(), rows_a_trial)
    return np.where(step == 0, by_trial[trial, 0, rows["person"]], -1)
