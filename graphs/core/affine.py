"""Whether a function is affine in some of its arguments, read from its operations. Probing values would miss a clip."""

from collections.abc import Sequence
from typing import Any

import numpy as np

CONSTANT, AFFINE, CURVED = range(3)

SUMS_AND_MOVES = {
    *("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "copy", "copy_p", "optimization_barrier"),
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "tile"),
    *("concatenate", "stack", "unstack", "split", "slice", "pad"),
}
SELECTORS = {
    "select_n": slice(1),
    "div": slice(1, 2),
    "gather": slice(1, 2),
    "scatter": slice(1, 2),
    "scatter-add": slice(1, 2),
    "dynamic_slice": slice(1, None),
    "dynamic_update_slice": slice(2, None),
}
"""Operations that are affine if the operands at these places are constant."""


def degree_after(equation: Any, operands: list[int]) -> int:
    name, highest = equation.primitive.name, max(operands, default=CONSTANT)
    if highest == CONSTANT or name in SUMS_AND_MOVES:
        return highest
    if name in ("mul", "dot_general"):
        return min(sum(operands), CURVED)
    if name in SELECTORS and not any(operands[SELECTORS[name]]):
        return highest
    is_cast = name == "convert_element_type" and np.issubdtype(equation.params["new_dtype"], np.floating)
    return highest if is_cast else CURVED


def degrees(jaxpr: Any, inputs: Sequence[int]) -> list[int]:
    """Of each result of a traced function, given that of each argument. What it cannot tell counts as curved."""
    known = dict(zip(map(id, jaxpr.invars), inputs, strict=True))

    def of(variables: Sequence[Any]) -> list[int]:
        return [known.get(id(variable), CONSTANT) for variable in variables]

    for equation in jaxpr.eqns:
        if equation.primitive.name == "jit":
            results = degrees(equation.params["jaxpr"].jaxpr, of(equation.invars))
        else:
            results = [degree_after(equation, of(equation.invars))] * len(equation.outvars)
        known |= zip(map(id, equation.outvars), results, strict=True)
    return of(jaxpr.outvars)
