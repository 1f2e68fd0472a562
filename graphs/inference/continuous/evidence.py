"""Evidence for a state-space program as users give it, checked and turned into arrays."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from graphs.core.arrays import Array
from graphs.core.errors import ModelError, check_count, unknown
from graphs.core.limits import check_memory
from graphs.declare.programs import Dynamics
from graphs.declare.store import MOST_STEPS
from graphs.inference.evidence import STEP_NAME


class _Block(NamedTuple):
    """One entry of the evidence: a site's values from some step on."""

    name: str
    start: int
    values: Float[np.ndarray, "#case step ..."]

    @property
    def stop(self) -> int:
        return self.start + self.values.shape[1]


def _as_numbers(label: str, value: Any, list_per_case: bool) -> np.ndarray:
    """Floats, with NaN for each blank."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        return value.astype(float, copy=False)
    try:
        cells = np.array([list(case) for case in value] if list_per_case else value, dtype=object)
        return np.where(pd.isna(cells) | (cells == ""), np.nan, cells).astype(float)
    except TypeError, ValueError:
        raise ModelError(f"'{label}' takes numbers, one for each step, with None where there is none.") from None


def read_series(
    dynamics: Dynamics, evidence: Any, steps: int | None
) -> tuple[dict[str, Float[Array, "case step ..."]], pd.Index | None]:
    """Readings and controls, with NaN where a reading is missing, and the labels of the cases."""
    shapes = {name: dynamics.sites[1][name].shape for name in dynamics.observed} | dict.fromkeys(dynamics.controls, ())
    index = evidence.index if isinstance(evidence, pd.DataFrame) else None
    if not (evidence is None or isinstance(evidence, Mapping | pd.DataFrame)):
        raise ModelError(
            f"Evidence is a mapping from site to a list of values, or a DataFrame, not {type(evidence).__name__}."
        )
    blocks: list[_Block] = []
    for label, value in () if evidence is None else evidence.items():
        match = STEP_NAME.fullmatch(str(label))
        name, step = (match[1], int(match[2])) if match else (label, None)
        if name not in shapes:
            raise unknown("observed site or control", name, shapes)
        has_step_axis = step is None
        numbers = _as_numbers(label, value, list_per_case=index is not None and has_step_axis)
        leading = numbers.ndim - len(shapes[name])
        case_axes = leading - has_step_axis
        if numbers.shape[max(leading, 0) :] != shapes[name] or case_axes not in (0, 1) or np.isinf(numbers).any():
            raise ModelError(
                f"'{label}' takes finite values of shape {shapes[name]}, one for each step, not shape {numbers.shape}."
            )
        if not case_axes:
            numbers = numbers[None]
        elif index is None:
            index = pd.RangeIndex(len(numbers))
        blocks.append(_Block(name, step or 0, numbers if has_step_axis else numbers[:, None]))
    reached = max((block.stop for block in blocks), default=0)
    if not (steps or reached):
        raise ModelError("Say how many steps to take: pass `steps`, or give the evidence as lists.")
    steps = check_count("steps", steps or reached, MOST_STEPS, max(reached, 1))
    cases = 1 if index is None else len(index)
    if not cases or any(len(block.values) not in (1, cases) for block in blocks):
        raise ModelError("Each site needs the same number of cases, and at least one.")
    check_memory(8 * cases * steps * sum(map(math.prod, shapes.values())), f"{cases:,} cases of {steps:,} steps")
    series = {name: np.empty((cases, steps, *shape)) for name, shape in shapes.items()}
    for name in series.keys() - {block.name for block in blocks if block.values.shape[1] == steps}:
        series[name][:] = np.nan
    for block in blocks:
        series[block.name][:, block.start : block.stop] = block.values
    for name in dynamics.observed:
        if dynamics.sites[1][name].discrete and (np.nan_to_num(series[name]) % 1).any():
            raise ModelError(f"'{name}' is discrete, so it takes whole numbers.")
        if not dynamics.sites[1][name].divisible and np.ptp(1 * np.isnan(series[name]), axis=-1).any():
            raise ModelError(f"The numbers of '{name}' have only a joint distribution, so give all of them or none.")
    controls = {name: np.nan_to_num(series[name], nan=default) for name, default in dynamics.controls.items()}
    return {**series, **controls}, index
