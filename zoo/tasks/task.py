"""A task gives a model its stimuli, the roles and codes of its data, and a rule for responding."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from graphs.core.arrays import Array
from graphs.declare.parameters import Parameter, Values

Columns = dict[str, Array]
"""Named arrays as (trial, agent) or (trial, state, agent). States are numbered; -1 or NaN is missing."""

Design = Callable[[np.random.Generator, Any, int], Mapping[str, Array]]
"""From an agent's generator, its parameters and the number of trials to what is scheduled on each trial."""

LAPSE = Parameter(0.01, (1e-6, 1), "share of responses given at random", "ε")


@dataclass(frozen=True)
class Role:
    """A column of data: one of the `codes`, a rating on a `scale` that falls into as many bins, or any number."""

    name: str
    codes: tuple[Hashable, ...] = ()
    scale: tuple[float, float] | None = None
    response: bool = False
    required: bool = True
    meaning: str = ""
    follows: bool = False
    """Whether a response comes after the row's other observations."""


def no_design(rng: np.random.Generator, p: Any, trials: int) -> dict[str, Array]:
    return {}


def with_lapse(probabilities: Array, lapse: Array) -> Array:
    """(trial, option, agent) probabilities under which no response is impossible."""
    return (1 - lapse) * probabilities + lapse / probabilities.shape[-2]


@dataclass(frozen=True, eq=False)
class Task(ABC):
    """Tasks compare by identity, and each is compiled once for all parameter values."""

    declaration: Any
    trials: int = field(default=100, kw_only=True)
    design: Design = field(default=no_design, kw_only=True)
    example: Any = field(default=None, kw_only=True)
    """Evidence for `compare`."""
    method: str = field(default="exact", kw_only=True)
    settings: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """The model's own schemes, by method."""
    traces: Sequence[str] = field(default=(), kw_only=True)
    """The columns of a simulation that show the model's behaviour best."""
    across: str = field(default="trial", kw_only=True)
    """The column that they are drawn against."""
    summarise: Callable[[Columns], Columns] | None = field(default=None, kw_only=True)
    """From a simulation to one number an agent for each of the paper's measures."""

    cohort: Callable[[np.random.Generator, int], Mapping[str, Array]] | None = field(default=None, kw_only=True)
    """The parameters of so many synthetic people, for recovery; those that it leaves out come from their priors."""
    blocks: bool = field(default=False, kw_only=True)
    """Whether beliefs start afresh with each value in the column `block`."""

    chunk = 256
    """How many agents run together."""
    fitting_chunk: ClassVar[int] = 32
    fitting_method: ClassVar[str | None] = None
    """The method for fits, if `method` has no gradient."""

    @property
    def passive(self) -> bool:
        """Whether the stimuli are the same whatever the participant does."""
        return False

    @property
    def rows_a_trial(self) -> int:
        """How many rows of data make one trial of the model."""
        return 1

    @property
    @abstractmethod
    def roles(self) -> tuple[Role, ...]: ...

    @property
    @abstractmethod
    def methods(self) -> Mapping[str, Any]:
        """The schemes under which the task runs."""

    @property
    @abstractmethod
    def labels(self) -> Mapping[str, Sequence[Hashable]]:
        """The state names behind each numbered column, or along each column's state axis."""

    @property
    @abstractmethod
    def reported(self) -> Sequence[str]:
        """The columns beside the roles that a table of results holds."""

    @property
    @abstractmethod
    def draws(self) -> int:
        """The uniform numbers that one agent uses for one row."""

    @abstractmethod
    def play(self, values: Values, scheme: Any, scheduled: Columns, uniforms: Array) -> Columns:
        """Simulate, under JAX. `uniforms` is (trial, draw, agent)."""

    def prepare(self, data: Columns) -> Columns:
        """Work on recorded trials that no parameter affects, done once before they are followed."""
        return data

    @abstractmethod
    def follow(self, values: Values, scheme: Any, data: Columns) -> tuple[Columns, Columns]:
        """Follow recorded trials, under JAX: each response's (trial, option, agent) probabilities, and the beliefs.

        Beside the roles, `data` holds `block`, `reset` where beliefs start afresh, and `present` for real rows.
        """
