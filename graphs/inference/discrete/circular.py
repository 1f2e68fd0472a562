"""Circular inference (Jardri and Denève 2013): belief propagation that counts a share of each message again."""

from dataclasses import dataclass
from typing import ClassVar

from graphs.core.arrays import Numeric
from graphs.declare.blueprint import Variable
from graphs.declare.parameters import Parameter, Setting
from graphs.inference.discrete.factor_graph import Factor
from graphs.inference.discrete.loopy import Loopy
from graphs.inference.method import check_range

ASCENDING = Parameter(0.5, (0, 1), "share of the evidence that comes back down as if it were a prior", free=True)
DESCENDING = Parameter(0.5, (0, 1), "share of the prior that goes back up as if it were evidence", free=True)


@dataclass(frozen=True)
class Circular(Loopy):
    """With both strengths at 0 the scheme is `loopy`.

    Only messages between hidden variables come back, so it needs a hidden node with a hidden parent to differ.

    Args:
        ascending: The share of a message from a child to its parent that returns to the child.
        descending: The share of a message from the parents to their child that returns to them.
    """

    name: ClassVar[str] = "circular"
    ascending: Setting = ASCENDING
    descending: Setting = DESCENDING

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("ascending", self.ascending, 0, 1)
        check_range("descending", self.descending, 0, 1)

    def echo(self, factor: Factor, variable: Variable) -> Numeric | None:
        if factor.kind == "likelihood" or len(factor.scope) == 1:
            return None
        strength = self.descending if variable == factor.scope[-1] else self.ascending
        return strength.default if isinstance(strength, Parameter) else strength
