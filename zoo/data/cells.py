"""Finds a table's columns, and converts their cells with errors that name the row."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from graphs.core.errors import ModelError, unknown
from graphs.formats.sheets import plain, with_decimal_points
from graphs.inference.evidence import is_blank, to_number


def find_column(table: pd.DataFrame, name: str) -> Any:
    matches = [own for own in table.columns if own == name] or [
        own for own in table.columns if plain(own) == plain(name)
    ]
    if len(matches) > 1:
        raise ModelError(f"{len(matches)} columns are named '{name}'. Rename all but one.")
    if not matches:
        raise unknown("column", name, table.columns)
    return matches[0]


def converted(column: pd.Series, convert: Callable[[Any], Any], allowed: str) -> np.ndarray:
    """Convert each distinct value once. `convert` gives None for one that is not allowed."""
    places, distinct = pd.factorize(column, use_na_sentinel=False)
    found = [convert(value) for value in distinct]
    if None in found:
        row = int(np.argmax(places == found.index(None)))
        raise ModelError(
            f"Row {column.index[row]}, column '{column.name}': '{column.iloc[row]}' is not allowed. Expected {allowed}."
        )
    return np.array(found)[places]


def numbers(column: pd.Series, low: float = -np.inf, high: float = np.inf, blanks: bool = True) -> np.ndarray:
    def convert(value: Any) -> float | None:
        number = to_number(value)
        return (
            np.nan if blanks and is_blank(value) else number if np.isfinite(number) and low <= number <= high else None
        )

    return converted(
        with_decimal_points(column), convert, "a number" + f" from {low:g} to {high:g}" * np.isfinite(low).item()
    )


def natural(label: Any) -> tuple:
    return (
        *((0, int(part), "") if part.isdecimal() else (1, 0, part.lower()) for part in re.split(r"(\d+)", str(label))),
        (2, 0, str(label)),
    )


def ranked(column: pd.Series) -> tuple[np.ndarray, list]:
    """Labels as they were typed, numbered in an order that does not depend on the rows'."""
    labels = sorted(column.dropna().unique(), key=natural)
    rank = {label: place for place, label in enumerate(labels)}
    return converted(column, lambda value: None if pd.isna(value) or value == "" else rank[value], "a label"), labels
