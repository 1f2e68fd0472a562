"""Tables as people save them, from CSV, TSV or xlsx, and tables written safely for spreadsheets."""

from __future__ import annotations

import csv
import io
import itertools
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from graphs.core.errors import ModelError, listing
from graphs.core.files import MOST_BYTES, reading, writing

SEPARATORS = (",", ";", "\t", "|")
HEADER_WITHIN = 50
FORMULA = re.compile(r"'*[=+\-@\t\r](?![\d.]+$)")
DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

Rows = Iterable[Sequence[str]]


def plain(name: object) -> str:
    """A column's name without what people vary: letter case, and spaces for underscores."""
    return re.sub(r"[\s_]+", "_", str(name).strip().lower())


def _header(rows: Rows, is_wanted: Callable[[str], bool]) -> tuple[int, int, int]:
    """The row that names most of the wanted columns: how many, its width, and minus its place."""
    top = itertools.islice(rows, HEADER_WITHIN)
    scored = ((sum(map(is_wanted, row)), sum(map(bool, row)), -place) for place, row in enumerate(top))
    return max(scored, key=lambda score: (score[0], score[1] * (not score[0]), score[2]), default=(0, 0, 0))


def _text_rows(path: Path, is_wanted: Callable[[str], bool]) -> tuple[list[list[str]], str]:
    text = path.read_text("utf-8-sig")

    def rows(separator: str, strict: bool = False) -> Iterable[list[str]]:
        return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)

    try:
        separator = max(SEPARATORS, key=lambda own: _header(rows(own), is_wanted)[:2])
        return list(rows(separator)), separator
    except csv.Error as error:
        raise ModelError(f"It is not a readable table ({error}). Is a quotation mark left open?") from None


def _sheet_rows(path: Path, is_wanted: Callable[[str], bool]) -> list[list[str]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > 4 * MOST_BYTES:
                raise ModelError(f"It unpacks to over {4 * MOST_BYTES // 2**20:,} MiB. Save the trials as CSV.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about styles, which do not matter here
            sheets = pd.read_excel(
                path, sheet_name=None, header=None, dtype=str, keep_default_na=False, engine="openpyxl"
            )
    except (ModelError, OSError):
        raise
    except Exception as error:  # a damaged workbook raises many kinds
        raise ModelError(f"It is not a readable xlsx workbook ({error}).") from None
    listed = {name: sheet.fillna("").to_numpy().tolist() for name, sheet in sheets.items()}
    scores = {name: _header(rows, is_wanted)[0] for name, rows in listed.items()}
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]]:
        raise ModelError(f"The sheets {listing(best)} all hold these columns. Keep one, or save it as CSV.")
    return listed[best[0]]


def read_table(
    path: str | os.PathLike[str], is_wanted: Callable[[str], bool], keep_empty: bool = False
) -> pd.DataFrame:
    """Every cell as text, indexed by its row in the file. The header is the row with most wanted names."""
    with reading(path) as file:
        rows, separator = (
            (_sheet_rows(file, is_wanted), "")
            if file.suffix.lower() in (".xlsx", ".xlsm")
            else _text_rows(file, is_wanted)
        )
        rows = [[cell.strip() for cell in row] for row in rows]
        start = -_header(rows, is_wanted)[2]
        if keep_empty and rows and len(rows[start]) == 1:
            # In a single column, an empty cell is an empty line.
            last = max(place for place, row in enumerate(rows) if row)
            rows = [row or [""] for row in rows[: last + 1]]
        body = {
            number: row
            for number, row in enumerate(rows[start + 1 :], start + 2)
            if (any(row) or (keep_empty and len(row) == len(rows[start]))) and row != rows[start]
        }
        if not body:
            raise ModelError("It has no rows below a header.")
        header = rows[start]
        width = max((place + 1 for place, name in enumerate(header) if name), default=0)
        for number, row in body.items():
            if len(row) < width or any(row[max(width, len(header)) :]):
                raise ModelError(f"Row {number} has {len(row)} cells, but the header in row {start + 1} has {width}.")
        table = pd.DataFrame([row[:width] for row in body.values()], list(body), header[:width], dtype=object)
        table.attrs["decimal_comma"] = separator == ";"
        return table.loc[:, [bool(name) for name in table.columns]]


def with_decimal_points(column: pd.Series) -> pd.Series:
    """A column of numbers as text, with decimal commas made points. `1,234` alone could be either, and is refused."""
    commas = [cell for cell in column.unique() if isinstance(cell, str) and DECIMAL_COMMA.fullmatch(cell)]
    if commas and not column.attrs.get("decimal_comma") and all(map(MAYBE_THOUSANDS.fullmatch, commas)):
        row = column.index[column == commas[0]][0]
        raise ModelError(
            f"Row {row}, column '{column.name}': '{commas[0]}' may be a decimal or thousands. Use a point, or no mark."
        )
    return column.map({cell: cell.replace(",", ".") for cell in commas}).fillna(column) if commas else column


def as_text(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def from_text(cell: object) -> object:
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and FORMULA.match(cell) else cell


def to_csv(table: pd.DataFrame, target: Path | None = None, separator: str = ",") -> str | None:
    """Through Polars, which formats numbers ten times as fast as pandas."""
    import polars as pl

    def cells(column: pd.Series) -> pl.Series:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
            return pl.Series(column.to_numpy(), nan_to_null=True)
        places, labels = pd.factorize(column)
        return pl.Series([*(str(as_text(label)) or None for label in labels), None], dtype=pl.String).gather(places)

    names = pd.Index([str(as_text(name)) for name in table.columns])
    if names.has_duplicates:
        raise ModelError(f"Two columns would be named '{names[names.duplicated()][0]}'. Rename a node or a parameter.")
    columns = {name: cells(column) for name, (_, column) in zip(names, table.items(), strict=True)}
    return pl.DataFrame(columns).write_csv(target, separator=separator)


def separator_for(path: str | os.PathLike[str]) -> str:
    if (ending := Path(path).suffix.lower()) not in (".csv", ".tsv"):
        raise ModelError(f"Cannot write {path}: a table's name must end in .csv or .tsv.")
    return "\t" if ending == ".tsv" else ","


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    separator = separator_for(path)
    with writing(path) as draft:
        to_csv(table, draft, separator)
