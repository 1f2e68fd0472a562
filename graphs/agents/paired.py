"""What all agents with two graphs share: a world, beliefs about it, and one set of parameters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from graphs.declare.parameters import Parameters, Values


@dataclass(eq=False)
class Paired:
    """A parameter that both graphs declare is one parameter."""

    world: Any
    beliefs: Any

    @property
    def parameters(self) -> Parameters:
        world, own = self.world.parameters, self.beliefs.parameters
        tied = {**world.tied, **own.tied}
        declared = {name: p for name, p in {**world.declared, **own.declared}.items() if name not in tied}
        return Parameters(declared, {name: {**world.values, **own.values}[name] for name in declared}, tied)

    def with_values(self, **values: Any) -> Self:
        self.parameters.set(**values)
        world, beliefs = (
            graph.with_values(**{name: value for name, value in values.items() if name in graph.parameters.declared})
            for graph in (self.world, self.beliefs)
        )
        return replace(self, world=world, beliefs=beliefs)

    def variant(self, edit: Callable[[Self], object] | None = None, **values: Any) -> Self:
        """A copy that `edit` has changed, through its `world`, its `beliefs` or any other field."""
        twin = replace(self, world=self.world.copy(), beliefs=self.beliefs.copy())
        with twin.world.editing(), twin.beliefs.editing():
            if edit:
                edit(twin)
        return twin.with_values(**values)

    def check_batch(self, values: Values) -> None:
        self.world.check_batch(values)
        self.beliefs.check_batch(values)

    def _repr_svg_(self) -> str:
        from graphs.drawing import to_svg

        return to_svg(self)
