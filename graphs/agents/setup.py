"""An agent and its responses without their values: what the trial loop is compiled for."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from graphs.agents.protocol import Mind
from graphs.agents.records import Episode, Intervention, Response
from graphs.agents.world import World
from graphs.core.arrays import Array
from graphs.declare.parameters import Parameters

COMPILATION_SECONDS = 2.0

Measures = Callable[[Episode], dict[str, Array]]


@dataclass(frozen=True, eq=False)
class Setup:
    """Setups of the same parts are equal, and share one compilation."""

    world: World
    beliefs: Any
    mind: Mind
    parameters: Parameters
    """As declared; only their bounds and kinds matter."""
    decisions: tuple[str, ...]
    """In the order in which a step takes them."""
    visible: tuple[str, ...]
    """What reaches the mind, beside its own responses."""
    inputs: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Those of the world and of the beliefs, with their defaults."""
    interventions: tuple[Intervention, ...] = ()
    measures: Measures | None = None
    responses: tuple[Response, ...] = ()
    ends: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """For a decision, the options after which nothing more of the trial is seen or answered."""
    together: Sequence[tuple[str, ...]] | None = None
    """The groups of decisions that are taken at once, if not one by one."""

    @property
    def rounds(self) -> Sequence[tuple[str, ...]]:
        return [(name,) for name in self.decisions] if self.together is None else self.together

    @cached_property
    def moves(self) -> dict[str, int]:
        """For each decision that follows plans, the number of steps at which it is taken."""
        return {name: plan.shape[1] for name, plan in (self.mind.plans(self.beliefs) or {}).items()}

    @cached_property
    def questions(self) -> list[list[Response]]:
        """The responses, with those together that differ only in their step and column."""
        alike = defaultdict(list)
        for response in self.responses:
            alike[response.node, response.options].append(response)
        return list(alike.values())

    def is_short(self, scheme: Any, trials: int, agents: int) -> bool:
        """Whether these trials are done on NumPy sooner than they would be compiled, or cannot be compiled."""
        if self.mind.batched and not scheme.traceable:
            return True
        return trials * self.mind.uncompiled_seconds(self.beliefs, scheme, agents) < COMPILATION_SECONDS

    @cached_property
    def reports(self) -> list[Response]:
        return [response for response in self.responses if response.node not in self.decisions]

    def random(self, scheme: Any) -> list[str]:
        """The names of the streams of random numbers that a simulation needs."""
        own = [] if self.mind.batched and (scheme is None or scheme.traceable) else [mind_stream(scheme)]
        return [*self.world.random, *self.decisions, *(report.node for report in self.reports), *own]

    @cached_property
    def _key(self) -> tuple:
        parts = (self.world, self.beliefs, id(self.mind), self.decisions, self.visible, self.interventions)
        return (*parts, self.measures, self.responses, tuple(self.ends.items()))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Setup) and self._key == other._key


def mind_stream(scheme: Any) -> str:
    """A random scheme's own seed chooses among streams."""
    return f"(mind {getattr(scheme, 'seed', 0)})"
