"""Puts each person's rows in order, and into the trials of the model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from graphs.core.errors import ModelError

MOST_ROWS_A_PERSON = 1_000_000


def whole_trials(rows: Any, rows_a_trial: int) -> Any:
    """The least number of rows, no fewer than these, that makes whole trials."""
    return np.ceil(rows / rows_a_trial).astype(int) * rows_a_trial


def refuse_repeats(rows: pd.DataFrame, subjects: list) -> None:
    keys = ["person", "block", "trial"]
    if (repeats := rows.duplicated(keys)).any():
        again = rows[repeats].iloc[0]
        same = rows.index[(rows[keys] == again[keys]).all(axis=1)]
        raise ModelError(
            f"Row {same[1]} repeats trial {again['trial']:g} of subject {subjects[int(again['person'])]} from row "
            f"{same[0]}. If trials restart in each block, name the column with the role 'block'."
        )


def arrange(rows: pd.DataFrame, subjects: list, rows_a_trial: int | None) -> tuple[pd.DataFrame, int]:
    """The rows in order, with each one's `position` and whether it is a `reset`; and the rows that a trial takes.

    A new trial starts with each block, and after a row that `ends` one. Without `rows_a_trial`, a trial is as long
    as the longest block.
    """
    refuse_repeats(rows, subjects)
    restarts = rows.duplicated(["person", "trial"]).groupby(rows["person"].to_numpy()).transform("any").to_numpy()
    rows = rows.iloc[np.lexsort((rows["trial"], rows["block"] * restarts, rows["person"]))]
    reset = (rows[["person", "block"]].diff() != 0).any(axis=1).to_numpy()
    opens = reset | rows["ends"].shift(fill_value=False).to_numpy() if "ends" in rows else reset
    stretch = opens.cumsum() - 1

    # Where several rows make a trial, a dropped row must leave a gap, or all later ones would shift.
    advance = 1 if rows_a_trial == 1 else rows["trial"].diff().round().clip(lower=1)
    elapsed = np.where(opens, 0, advance).cumsum()
    within = (elapsed - elapsed[opens][stretch]).astype(int)
    lengths = within[np.append(opens[1:], True)] + 1
    rows_a_trial = rows_a_trial or int(lengths.max())
    taken = pd.Series(whole_trials(lengths, rows_a_trial))
    starts = taken.groupby(rows["person"].to_numpy()[opens]).cumsum() - taken
    position = within + starts.to_numpy()[stretch]
    if position.max() >= MOST_ROWS_A_PERSON:
        raise ModelError(
            f"One person's trials span {position.max() + 1:,} rows, and the limit is {MOST_ROWS_A_PERSON:,}."
        )
    return rows.assign(position=position, reset=reset), rows_a_trial


def block_lengths(rows: pd.DataFrame) -> list[int]:
    by_block = rows["position"].groupby(rows["reset"].cumsum())
    return (by_block.max() - by_block.min() + 1).unique().tolist()


def padded(
    rows: pd.DataFrame, people: np.ndarray, rows_a_trial: int, fillers: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """(row, person) arrays of whole trials, with `reset`, `block`, `present`, and each column that has a filler."""
    theirs = rows[rows["person"].isin(people)]
    shape = (whole_trials(theirs["position"].max() + 1, rows_a_trial), len(people))
    places = theirs["position"].to_numpy(), pd.Index(people).get_indexer(theirs["person"])
    columns = {
        name: np.full(shape, filler)
        for name, filler in {**fillers, "reset": False, "block": 0, "present": False}.items()
    }
    for name, column in columns.items():
        column[places] = True if name == "present" else theirs[name]
    return columns
