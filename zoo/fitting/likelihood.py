"""The likelihood of a model is the probability of its responses. Each job is one person at one point."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from graphs.core.arrays import Array, float64, to_numpy
from graphs.core.compiling import compiled
from graphs.core.errors import ModelError
from graphs.core.threads import on_all_cores
from graphs.declare.parameters import Values
from zoo.data.intake import Data
from zoo.fitting.priors import Axis, ParameterSpace
from zoo.simulation.simulate import selected
from zoo.tasks.task import Columns, Task

if TYPE_CHECKING:
    from zoo.model import Model

LENGTH_RATIO = 4
"""People are padded to a common length only within this ratio, so that time stays linear in the trials."""


class Batch(NamedTuple):
    columns: Columns
    answered: Columns
    """For each response role, the rows in which anyone responded, which may be few."""

    @staticmethod
    def of(task: Task, padded: Columns) -> Batch:
        responses = (role.name for role in task.roles if role.response)
        return Batch(task.prepare(padded), {name: np.flatnonzero((padded[name] >= 0).any(1)) for name in responses})

    def select(self, people: Array) -> Batch:
        return self._replace(columns=jax.tree.map(lambda column: column[..., people], self.columns))

    def responses(self, name: str, by_option: Array) -> tuple[Array, Array]:
        """A role's codes and a (..., row, option, job) array, in the rows that were answered."""
        return self.columns[name][self.answered[name]], by_option[..., self.answered[name], :, :]


class ResponseModel(NamedTuple):
    """All that a compilation depends on."""

    task: Task
    scheme: Any
    axes: tuple[Axis, ...]

    def follow(self, values: Values, free: Array, data: Batch) -> tuple[Columns, Columns]:
        varied = values.vary(**{axis.name: axis.value(own) for axis, own in zip(self.axes, free, strict=True)})
        probabilities, beliefs = self.task.follow(varied, self.scheme, data.columns)
        return {
            name: jnp.broadcast_to(own, (*own.shape[:-1], free.shape[1])) for name, own in probabilities.items()
        }, beliefs

    def pointwise(self, values: Values, free: Array, data: Batch) -> Array:
        """(response, job) log probabilities: each response role in turn; 0 where this person gave none."""
        probabilities, _ = self.follow(values, free, data)
        pairs = [data.responses(name, own) for name, own in probabilities.items()]
        return jnp.concatenate([jnp.log(jnp.where(codes >= 0, taken(own, codes), 1.0)) for codes, own in pairs])

    def total(self, values: Values, free: Array, data: Batch) -> Array:
        return self.pointwise(values, free, data).sum(0)

    def derivatives(self, values: Values, free: Array, data: Batch) -> tuple[Array, Array, Array]:
        """The log likelihood, its (parameter, job) gradient, and the (parameter, parameter, job) Fisher information.

        Jobs are independent, so one forward pass a parameter gives all their derivatives, and stores nothing.
        """
        directions = jnp.broadcast_to(jnp.eye(len(free))[:, :, None], (len(free), *free.shape))
        probabilities, changes = jax.vmap(
            lambda direction: jax.jvp(lambda own: self.follow(values, own, data)[0], (free,), (direction,)),
            out_axes=(None, 0),
        )(directions)
        total = gradient = information = jnp.zeros(())
        for name, own in probabilities.items():
            codes, own = data.responses(name, own)
            given = codes >= 0
            change = jnp.where(given[:, None], data.responses(name, changes[name])[1], 0.0)
            chosen = jnp.where(given, taken(own, codes), 1.0)
            total += jnp.log(chosen).sum(0)
            gradient += (taken(change, codes) / chosen).sum(1)
            scaled = (change / jnp.sqrt(jnp.where(given[:, None], own, 1.0))).reshape(len(free), -1, free.shape[1])
            information += jnp.einsum("arj,brj->abj", scaled, scaled)
        return total, gradient, information

    def beliefs(self, values: Values, free: Array, data: Batch) -> Columns:
        probabilities, beliefs = self.follow(values, free, data)
        wanted = [name for name in (*self.task.reported, "settled") if name.removeprefix("p_") not in probabilities]
        return selected(
            beliefs | {f"p_{name}": own for name, own in probabilities.items()},
            [*(f"p_{name}" for name in probabilities), *wanted],
        )


def taken(by_option: Array, codes: Array) -> Array:
    """From (..., row, option, job), the entry for each (row, job) code."""
    return jnp.where(np.arange(by_option.shape[-2])[:, None] == codes[:, None], by_option, 0.0).sum(-2)


@compiled(0, 1)
def _compiled(function: Callable, responses: ResponseModel, values: Values, free: Array, data: Batch) -> Any:
    return function(responses, values, free, data)


class Likelihood:
    @float64
    def __init__(
        self,
        model: Model,
        data: Data,
        method: Any = None,
        free: list[str] | None = None,
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        task, self.data = model.task, data
        self.space = ParameterSpace(model.parameters, model.free_parameters if free is None else free, priors)
        self.responses = ResponseModel(task, model.scheme(method or task.fitting_method), self.space.axes)
        if not getattr(self.responses.scheme, "traceable", True):
            raise ModelError(
                f"The method '{self.responses.scheme.name}' is random, so it gives no gradient. Fit with 'exact'."
            )
        self.values = model.parameters.batch()
        lengths = data.lengths
        self.band = (np.log(lengths.max() / lengths) / np.log(LENGTH_RATIO)).astype(int)
        self.place, self.batches = np.zeros(len(data), int), {}
        for band in np.unique(self.band):
            people = np.flatnonzero(self.band == band)
            self.place[people] = np.arange(len(people))
            self.batches[band] = Batch.of(task, data.padded(people, task.rows_a_trial))

    def chunks(self, function: Callable, free: Array, people: Array, label: str = "") -> Iterator[tuple[Array, Any]]:
        """A method of `ResponseModel` on the jobs, in chunks of one size: which jobs, and their results."""
        size = self.responses.task.fitting_chunk
        by_band = [np.flatnonzero(self.band[people] == band) for band in self.batches]
        parts = [jobs[start : start + size] for jobs in by_band for start in range(0, len(jobs), size)]

        def run(jobs: Array) -> tuple[Array, Any]:
            full = np.resize(jobs, size)
            batch = self.batches[self.band[people[jobs[0]]]].select(self.place[people[full]])
            result = to_numpy(_compiled(function, self.responses, self.values, free[:, full], batch))
            return jobs, jax.tree.map(
                lambda own: np.broadcast_to(own, (*own.shape[:-1], size))[..., : len(jobs)], result
            )

        return on_all_cores(run, parts, label)

    def gathered(self, function: Callable, free: Array, people: Array) -> Any:
        jobs, results = zip(*self.chunks(function, free, people), strict=True)
        order = np.argsort(np.concatenate(jobs))
        return jax.tree.map(lambda *parts: np.concatenate(parts, -1)[..., order], *results)

    def totals(self, free: Array, people: Array) -> Array:
        return self.gathered(ResponseModel.total, free, people)

    def derivatives(self, free: Array, people: Array) -> tuple[Array, Array, Array]:
        if not len(free):
            return self.totals(free, people), free, np.zeros((0, 0, len(people)))
        return self.gathered(ResponseModel.derivatives, free, people)
