"""Evidence for a state-space program as users give it, checked and turned into arrays."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from graphs.core.arrays import Array
from graphs.core.errors import ModelError, check_count, unknown
from graphs.core.limits import check_memory
from graphs.declare.programs import Dynamics
from graphs.declare.store import MOST_STEPS
from graphs.inference.evidence import STEP_NAME


def read_series(dynamics: Dynamics, evidence: Any, steps: int | None) -> tuple[dict[str, Array], pd.Index | None]:
    """Readings and controls as (case, step, ...) with NaN where a reading is missing, and the labels of the cases."""
    shapes = {name: dynamics.sites[1][name].shape for name in dynamics.observed} | dict.fromkeys(dynamics.controls, ())
    index = evidence.index if isinstance(evidence, pd.DataFrame) else None
    if not (evidence is None or isinstance(evidence, Mapping | pd.DataFrame)):
        raise ModelError(
            f"Evidence is a mapping from site to a list of values, or a DataFrame, not {type(evidence).__name__}."
        )
    blocks: list[tuple[str, int, Array]] = []
    for label, value in () if evidence is None else evidence.items():
        name, step = (match[1], int(match[2])) if (match := STEP_NAME.fullmatch(str(label))) else (label, None)
        if name not in shapes:
            raise unknown("observed site or control", name, shapes)
        try:
            numbers = np.array(
                [list(own) for own in value] if index is not None and step is None else value, dtype=object
            )
            numbers = (
                np.where(pd.isna(numbers) | (numbers == ""), np.nan, numbers).astype(float)
                if numbers.dtype == object
                else numbers
            )
        except (TypeError, ValueError):
            raise ModelError(f"'{label}' takes numbers, one for each step, with None where there is none.") from None
        leading = numbers.ndim - len(shapes[name])
        if (
            numbers.shape[max(leading, 0) :] != shapes[name]
            or leading - (step is None) not in (0, 1)
            or np.isinf(numbers).any()
        ):
            raise ModelError(
                f"'{label}' takes finite values of shape {shapes[name]}, one for each step, not shape {numbers.shape}."
            )
        if leading - (step is None) == 1 and index is None:
            index = pd.RangeIndex(len(numbers))
        numbers = numbers if leading - (step is None) else numbers[None]
        blocks.append((name, step or 0, numbers if step is None else numbers[:, None]))
    reached = max((start + block.shape[1] for _, start, block in blocks), default=0)
    if not (steps or reached):
        raise ModelError("Say how many steps to take: pass `steps`, or give the evidence as lists.")
    steps, cases = (
        check_count("steps", steps or reached, MOST_STEPS, max(reached, 1)),
        1 if index is None else len(index),
    )
    if not cases or any(len(block) not in (1, cases) for *_, block in blocks):
        raise ModelError("Each site needs the same number of cases, and at least one.")
    check_memory(8 * cases * steps * sum(map(math.prod, shapes.values())), f"{cases:,} cases of {steps:,} steps")
    series = {name: np.full((cases, steps, *shape), np.nan) for name, shape in shapes.items()}
    for name, start, block in blocks:
        series[name][:, start : start + block.shape[1]] = block
    for name in (name for name in dynamics.observed if dynamics.sites[1][name].discrete):
        if (np.nan_to_num(series[name]) % 1).any():
            raise ModelError(f"'{name}' is discrete, so it takes whole numbers.")
    return series | {
        name: np.nan_to_num(series[name], nan=default) for name, default in dynamics.controls.items()
    }, index
