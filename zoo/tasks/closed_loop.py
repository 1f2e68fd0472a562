"""Tasks in which a belief about a continuous state steers the next action."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp

from graphs.agents.closed_loop import ClosedLoop
from graphs.agents.world import keys_from
from graphs.core.arrays import Array
from graphs.core.errors import ModelError
from graphs.declare.parameters import Values
from graphs.inference.continuous.state_space import filters
from zoo.tasks.task import LAPSE, Columns, Role, Task, with_lapse


@dataclass(frozen=True, eq=False)
class LoopTask(Task):
    """A row of data is one step: the `choice`, then what was sensed. `renamed` gives sites other column names."""

    renamed: Mapping[str, str] = field(default_factory=dict)
    chunk = 50
    fitting_chunk = 4
    fitting_method = "exact"

    @staticmethod
    def of(loop: ClosedLoop) -> LoopTask:
        if "lapse" not in loop.parameters.declared:
            loop = loop.variant(lambda twin: twin.beliefs.parameter(lapse=LAPSE))
        return LoopTask(loop, method="particles")

    @property
    def loop(self) -> ClosedLoop:
        return self.declaration

    @property
    def senses(self) -> dict[str, str]:
        dynamics = self.loop.beliefs.dynamics
        if wide := [name for name in dynamics.observed if dynamics.sites[1][name].shape]:
            raise ModelError(f"A task needs one number a column, but the site '{wide[0]}' holds several.")
        return {name: self.renamed.get(name, name) for name in dynamics.observed}

    @property
    def roles(self) -> tuple[Role, ...]:
        choice = Role("choice", tuple(self.loop.options), response=True, meaning=self.loop.control)
        return (choice, *(Role(column, meaning=site) for site, column in self.senses.items()))

    @property
    def methods(self) -> Mapping[str, Any]:
        suitable = filters(self.loop.beliefs.dynamics)
        return {
            name: self.settings.get(name, own) for name, own in suitable.items() if name != "exact" or self.loop.span
        }

    @property
    def labels(self) -> Mapping[str, Sequence[Hashable]]:
        return {"p_choice": self.loop.options}

    @property
    def reported(self) -> Sequence[str]:
        world, beliefs = (
            [n for n, site in m.dynamics.state.items() if not site.shape] for m in (self.loop.world, self.loop.beliefs)
        )
        return [
            *(f"true_{name}" for name in world),
            *(f"{kind}_{name}" for name in beliefs for kind in ("mean", "sd")),
            "p_choice",
        ]

    @property
    def draws(self) -> int:
        return 1

    @staticmethod
    def describe(steps: dict[str, Any]) -> Columns:
        beliefs = {f"{kind}_{name}": own for kind in ("mean", "sd", "predicted") for name, own in steps[kind].items()}
        return beliefs | {"p_choice": steps["probabilities"], "settled": steps["settled"]}

    def play(self, values: Values, scheme: Any, scheduled: Columns, uniforms: Array) -> Columns:
        steps = self.loop.act_all(scheme, values, scheduled["reset"], keys_from(uniforms[0, 0]))
        truths = {
            f"{kind}_{name}": steps[group][name]
            for kind, group in (("true", "shown"), ("before", "before"))
            for name in steps["before"]
        }
        sensed = {column: steps["shown"][site] for site, column in self.senses.items()}
        return {"choice": steps["option"]} | sensed | truths | self.describe(steps)

    def follow(self, values: Values, scheme: Any, data: Columns) -> tuple[Columns, Columns]:
        record = {self.loop.control: data["choice"]} | {site: data[column] for site, column in self.senses.items()}
        steps = self.loop.act_all(scheme, values, data["reset"], keys_from(jnp.zeros(data["reset"].shape[1])), record)
        return {"choice": with_lapse(steps["probabilities"], values(lambda p: p.lapse))}, self.describe(steps)


@dataclass(frozen=True, eq=False)
class WatchTask(LoopTask):
    """A bare state-space model filters readings that it made itself. It gives no response."""

    method: str = field(default="particles", kw_only=True)

    @cached_property
    def loop(self) -> ClosedLoop:
        model = self.declaration.copy()
        model.dynamics = replace(model.dynamics, controls={**model.dynamics.controls, "(idle)": 0.0})
        return ClosedLoop(model, model, "(idle)", [0], lambda p, belief: [1.0])

    @property
    def roles(self) -> tuple[Role, ...]:
        return super().roles[1:]

    @property
    def reported(self) -> Sequence[str]:
        return [name for name in super().reported if name != "p_choice"]
