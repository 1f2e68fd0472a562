"""Tasks for simple learning rules, which borrow the roles, the stimuli and the world of the model that they rival."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from graphs.core.arrays import Array, draw
from graphs.core.errors import ModelError
from graphs.declare.network import Network
from graphs.declare.parameters import Values
from graphs.inference.discrete.exact import Exact
from zoo.model import Model
from zoo.tasks.task import LAPSE, Columns, Role, Task, with_lapse


class LearningRule(NamedTuple):
    """For one person. `row` maps each role, and `block`, to its number on one trial; a missing one is -1 or NaN."""

    parameters: Mapping[str, Any]
    start: Callable[[Any], Any]
    """From the parameters to the state."""
    predict: Callable[[Any, Any, Columns, Role], Array]
    """From the parameters, the state, the row and a response's role to the probability of each code."""
    update: Callable[[Any, Any, Columns], Any]
    cohort: Callable[..., Mapping[str, Array]] | None = None


@dataclass(frozen=True, eq=False)
class RuleTask(Task):
    host: Task
    rule: LearningRule
    fitting_chunk = 256

    @property
    def passive(self) -> bool:
        return self.host.passive

    @property
    def rows_a_trial(self) -> int:
        return self.host.rows_a_trial

    @property
    def roles(self) -> tuple[Role, ...]:
        return self.host.roles

    @property
    def methods(self) -> Mapping[str, Any]:
        return {"exact": Exact}

    @property
    def labels(self) -> Mapping[str, Sequence[Hashable]]:
        return {}

    @property
    def reported(self) -> Sequence[str]:
        return [f"p_{role.name}" for role in self.roles if role.response]

    @property
    def draws(self) -> int:
        return self.host.draws + len(self.roles)

    def trials_of(
        self, values: Values, data: Columns, fill: Callable[[Columns, Any, Any], Columns]
    ) -> tuple[Columns, Columns]:
        """The response probabilities and the rows. `fill` completes a row, given the parameters and the state."""

        def person(varying: Columns, rows: Columns) -> tuple[Columns, Columns]:
            p = values.reader(**varying)
            start = jax.tree.map(lambda own: jnp.asarray(own, float), self.rule.start(p))

            def trial(kept: Any, row: Columns) -> tuple[Any, Any]:
                before = jax.tree.map(lambda fresh, old: jnp.where(row["reset"], fresh, old), start, kept)
                row = fill(row, p, before)
                after = self.rule.update(p, before, row)
                responses = (role for role in self.roles if role.response)
                return after, (
                    {
                        role.name: self.rule.predict(p, after if role.follows else before, row, role)
                        for role in responses
                    },
                    row,
                )

            return jax.lax.scan(trial, start, rows)[1]

        probabilities, rows = jax.vmap(person, -1, -1)(values.varying, data)
        return {name: with_lapse(own, values(lambda p: p.lapse)) for name, own in probabilities.items()}, rows

    def follow(self, values: Values, scheme: Any, data: Columns) -> tuple[Columns, Columns]:
        return self.trials_of(values, data, lambda row, p, state: row)[0], {}

    def play(self, values: Values, scheme: Any, scheduled: Columns, uniforms: Array) -> Columns:
        host, noise, own = self.host, uniforms[:, : self.host.draws], uniforms[:, self.host.draws :]
        frame = {"reset": scheduled["reset"], "block": scheduled.get("block", jnp.ones_like(scheduled["reset"], int))}
        responses = [role for role in self.roles if role.response]
        if host.passive:
            shown = host.play(host.declaration.parameters.batch(), Exact(), scheduled, noise)
            rows = frame | {role.name: shown[role.name] for role in self.roles}
            probabilities = self.follow(values, scheme, rows)[0]
            for index, role in enumerate(responses):
                rows[role.name] = jnp.where(
                    rows[role.name] >= 0, draw(probabilities[role.name].swapaxes(0, 1), own[:, index]), -1
                )
        elif hasattr(host, "outcomes_if") and len(responses) == 1:
            each = [host.outcomes_if(choice, scheduled, noise) for choice in range(len(responses[0].codes))]
            possible = jax.tree.map(
                lambda *columns: jnp.stack([jnp.broadcast_to(c, own[:, 0].shape) for c in columns], axis=1), *each
            )

            def choose(row: Columns, p: Any, state: Any) -> Columns:
                offered = self.rule.predict(
                    p, state, {name: by_choice[0] for name, by_choice in row["possible"].items()}, responses[0]
                )
                choice = draw(with_lapse(offered[:, None], p.lapse)[:, 0], row["uniform"])
                return {name: by_choice[choice] for name, by_choice in row["possible"].items()}

            probabilities, rows = self.trials_of(values, frame | {"possible": possible, "uniform": own[:, 0]}, choose)
        else:
            raise ModelError("A baseline can be fitted to this task, but not simulated in it.")
        return rows | {f"p_{name}": column for name, column in probabilities.items()}


@dataclass(frozen=True)
class Baseline:
    """`rule` makes the learning rule for a task's roles, or raises if they do not suit it."""

    rule: Callable[[Task], LearningRule]
    usual_host: str

    def rival_of(self, model: Model, name: str) -> Model:
        host = getattr(model.task, "host", model.task)
        try:
            rule = self.rule(host)
        except ModelError as error:
            raise ModelError(f"The baseline '{name}' does not suit the task of '{model.name}': {error}") from None
        p = model.parameters.batch().reader() if host is model.task else host.declaration.parameters.batch().reader()
        task = RuleTask(
            Network(name, **rule.parameters, lapse=LAPSE),
            host,
            rule,
            trials=host.trials,
            design=lambda rng, _, trials: host.design(rng, p, trials),
            blocks=host.blocks,
            cohort=rule.cohort,
            traces=[role.name for role in host.roles if role.response and role.required],
        )
        return Model(name, {"default": lambda: task}, f"A baseline for {model.name}")
