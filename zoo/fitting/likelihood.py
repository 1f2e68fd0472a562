"""The likelihood of a model is the probability of its responses. Each job is one person at one point."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from graphs.agents.filter_policy import refuse_unsettled
from graphs.agents.records import Given
from graphs.core.arrays import Array, float64, namespace, to_numpy
from graphs.core.compiling import compiled
from graphs.core.errors import ModelError
from graphs.core.threads import on_all_cores
from graphs.declare.parameters import Values
from graphs.inference.continuous.grid_filter import Grid
from zoo.data.data import Data
from zoo.simulation.simulate import selected
from zoo.tasks.priors import Axis, ParameterSpace
from zoo.tasks.roles import Columns
from zoo.tasks.spec import ModelSpec
from zoo.tasks.task import Task

LENGTH_RATIO = 4
"""People are padded to a common length only within this ratio, so that time stays linear in the trials."""
SHORT_RECORD = 256
MOST_ROWS_A_CHUNK = 2**20
JOBS_A_PERSON = 8
PEOPLE_CHECKED, FAR = 4, 30.0
DIFFERENCE = 1e-6
"""The step of a finite difference, on the unbounded scale."""


class Batch(NamedTuple):
    given: Given
    codes: Columns
    """For each response role, what was answered."""
    answered: Columns
    """And the rows in which anyone did, which may be few."""

    @staticmethod
    def of(task: Task, data: Data, people: np.ndarray) -> Batch:
        padded = data.padded(people)
        schedule, gaps = task.completed(data.schedule(task, padded))
        given = task.given(schedule, data.rows_a_trial)._replace(gaps=gaps)
        codes = {role.name: padded[role.name] for role in task.roles if role.response}
        return Batch(given, dict(codes), {name: np.flatnonzero((column >= 0).any(1)) for name, column in codes.items()})

    def select(self, people: Array) -> Batch:
        given, codes = jax.tree.map(lambda column: column.take(people, -1), (self.given, self.codes))
        return Batch(given, codes, self.answered)

    def answered_rows(self, name: str, by_row: Array) -> Array:
        rows = self.answered[name]
        return by_row if len(rows) == len(by_row) else by_row[rows]

    def answers(self, name: str) -> Array:
        return self.answered_rows(name, self.codes[name])


class ResponseModel(NamedTuple):
    """All that a compilation depends on."""

    task: Task
    scheme: Any
    axes: tuple[Axis, ...]

    def follow(
        self, values: Values, free: Array, data: Batch, wanted: Sequence[str] = ()
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        """Each response's (row, option, job) probabilities, and all columns."""
        varied = values.vary(**{axis.name: axis.value(point) for axis, point in zip(self.axes, free, strict=True)})
        columns = self.task.run(varied, self.scheme, data.given, None, wanted)
        return {name: columns[f"p_{name}"] for name in data.codes}, columns

    def total(self, values: Values, free: Array, data: Batch) -> Array:
        """The log likelihood of each job."""
        return log_likelihood(data, self.probabilities(values, free, data))

    def probabilities(self, values: Values, free: Array, data: Batch) -> dict[str, Array]:
        """Each response's probabilities, as (row, option, job), in the rows that were answered."""
        return {name: data.answered_rows(name, own) for name, own in self.follow(values, free, data)[0].items()}

    def derivatives(self, values: Values, free: Array, data: Batch) -> tuple[Array, Array, Array]:
        """Jobs are independent, so one forward pass a parameter gives all their derivatives, and stores nothing."""
        directions = jnp.broadcast_to(jnp.eye(len(free))[:, :, None], (len(free), *free.shape))
        probabilities, changes = jax.vmap(
            lambda direction: jax.jvp(lambda own: self.probabilities(values, own, data), (free,), (direction,)),
            out_axes=(None, 0),
        )(directions)
        return scores(data, probabilities, changes)

    def beliefs(self, values: Values, free: Array, data: Batch) -> Columns:
        beliefs = (name for name in self.task.reported if not name.startswith("true_"))
        wanted = [*(f"p_{name}" for name in data.codes), *beliefs, *self.task.regressors, "settled"]
        return selected(self.follow(values, free, data, wanted)[1], wanted)


def chunk_size(usual: int, rows: int, people: int) -> int:
    """Short records share one compilation. Long ones are not filled up with copies, and keep within the memory."""
    if rows <= SHORT_RECORD:
        return usual
    needed = 2 ** math.ceil(math.log2(JOBS_A_PERSON * people))
    return min(usual, needed, 2 ** max(0, math.floor(math.log2(MOST_ROWS_A_CHUNK / rows))))


def taken(by_option: Array, codes: Array) -> Array:
    """From (..., row, option, job), the entry for each (row, job) code."""
    is_taken = np.arange(by_option.shape[-2])[:, None] == codes[:, None]
    return namespace(by_option).where(is_taken, by_option, 0.0).sum(-2)


def log_likelihood(data: Batch, probabilities: Mapping[str, Array]) -> Array:
    xp = namespace(probabilities)
    chosen = [
        xp.where(data.answers(name) >= 0, taken(own, data.answers(name)), 1.0) for name, own in probabilities.items()
    ]
    return xp.log(xp.concatenate(chosen)).sum(0)


def scores(data: Batch, probabilities: Mapping[str, Array], changes: Mapping[str, Array]) -> tuple[Array, Array, Array]:
    """The log likelihood, its (parameter, job) gradient, and the (parameter, parameter, job) Fisher information."""
    xp = namespace(probabilities)
    gradient = information = xp.zeros(())
    for name, own in probabilities.items():
        codes = data.answers(name)
        given = codes >= 0
        change = xp.where(given[:, None], changes[name], 0.0)
        gradient = gradient + (taken(change, codes) / xp.where(given, taken(own, codes), 1.0)).sum(1)
        scaled = change / xp.sqrt(xp.where(given[:, None] & (own != 0), own, 1.0))
        scaled = scaled.reshape(len(scaled), -1, scaled.shape[-1])
        information = information + xp.einsum("arj,brj->abj", scaled, scaled)
    return log_likelihood(data, probabilities), gradient, information


def in_order(jobs: Sequence[Array], results: Sequence[Any]) -> Any:
    order = np.argsort(np.concatenate(jobs))
    return jax.tree.map(lambda *parts: np.concatenate(parts, -1)[..., order], *results)


@compiled(0, 1, on_one_thread=lambda _, responses: responses.task.setup.mind.on_one_thread)
def _compiled(function: Callable, responses: ResponseModel, values: Values, free: Array, data: Batch) -> Any:
    return function(responses, values, free, data)


def fitting_scheme(model: ModelSpec, method: Any) -> Any:
    """A task that is simulated with a sampler is fitted with the first method that suits it and is none."""
    scheme = model.scheme(method)
    if scheme.traceable:
        return scheme
    steady = [name for name in model.methods if model.scheme(name).traceable]
    if steady and not (method or model.method):
        return model.scheme(steady[0])
    advice = f"Fit with {' or '.join(map(repr, steady[:2]))}." if steady else "No other method suits this model."
    raise ModelError(f"The method '{scheme.name}' is random, so it gives no likelihood to fit. {advice}")


class Likelihood:
    @float64
    def __init__(
        self,
        model: ModelSpec,
        data: Data,
        method: Any = None,
        free: list[str] | None = None,
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        task, self.data = model.task, data
        self.space = ParameterSpace(model.parameters, model.free_parameters if free is None else free, priors)
        for name in (name for name in data.parameters if name in self.space.names):
            raise ModelError(
                f"The data set the parameter '{name}' trial by trial, so it cannot be estimated too. "
                f"Fix it to use the column, or rename the column."
            )
        self.responses = ResponseModel(task, fitting_scheme(model, method), self.space.axes)
        self.values = model.parameters.batch()
        self.is_differentiable = task.setup.mind.differentiable and self.responses.scheme.differentiable
        lengths = data.lengths
        self.band = (np.log(lengths.max() / lengths) / np.log(LENGTH_RATIO)).astype(int)
        self.place, self.batches, self.sizes = np.zeros(len(data), int), {}, {}
        for band in np.unique(self.band):
            people = np.flatnonzero(self.band == band)
            self.place[people] = np.arange(len(people))
            self.batches[band] = Batch.of(task, data, people)
            self.sizes[band] = chunk_size(task.batch_sizes[1], lengths[people].max(), len(people))
        if isinstance(self.responses.scheme, Grid):
            self.check_grid(model)

    def check_grid(self, model: ModelSpec) -> None:
        """On a few people, at the model's present values."""
        people = np.flatnonzero(self.band == 0)[:PEOPLE_CHECKED]
        present = [axis.free(np.full(len(people), model.parameters.values[axis.name])) for axis in self.space.axes]
        free = np.reshape(present, (-1, len(people))).clip(-FAR, FAR)
        if (settled := self.gathered(ResponseModel.beliefs, free, people).get("settled")) is not None:
            refuse_unsettled(
                self.responses.scheme, settled[np.arange(len(settled))[:, None] < self.data.lengths[people]]
            )

    def chunks(self, function: Callable, free: Array, people: Array, label: str = "") -> Iterator[tuple[Array, Any]]:
        """A method of `ResponseModel` on the jobs, in chunks of one size a band: which jobs, and their results."""
        by_band = [(np.flatnonzero(self.band[people] == band), size) for band, size in self.sizes.items()]
        parts = [jobs[start : start + size] for jobs, size in by_band for start in range(0, len(jobs), size)]

        def run(jobs: Array) -> tuple[Array, Any]:
            band = self.band[people[jobs[0]]]
            full = np.resize(jobs, size := self.sizes[band])
            batch = self.batches[band].select(self.place[people[full]])
            result = to_numpy(_compiled(function, self.responses, self.values, free[:, full], batch))
            return jobs, jax.tree.map(
                lambda own: np.broadcast_to(own, (*own.shape[:-1], size))[..., : len(jobs)], result
            )

        return on_all_cores(run, parts, label)

    def gathered(self, function: Callable, free: Array, people: Array) -> Any:
        return in_order(*zip(*self.chunks(function, free, people), strict=True))

    def by_band(self, work: Callable[[Array, Array, Batch], Any], free: Array, people: Array) -> Any:
        """`work(free, people, records)` on NumPy, for as many jobs of one band at a time as memory allows."""
        parts = []
        for band, batch in self.batches.items():
            jobs = np.flatnonzero(self.band[people] == band)
            size = max(self.sizes[band], MOST_ROWS_A_CHUNK // len(batch.given.resets) // (len(free) + 1))
            parts += [(jobs[start : start + size], batch) for start in range(0, len(jobs), size)]
        with np.errstate(all="ignore"):  # as under JAX
            results = [
                work(free[:, jobs], people[jobs], batch.select(self.place[people[jobs]])) for jobs, batch in parts
            ]
        return in_order([jobs for jobs, _ in parts], results)

    def totals(self, free: Array, people: Array) -> Array:
        def from_probabilities(free: Array, people: Array, data: Batch) -> Array:
            return log_likelihood(data, self.gathered(ResponseModel.probabilities, free, people))

        if self.is_differentiable:
            return self.gathered(ResponseModel.total, free, people)
        return self.by_band(from_probabilities, free, people)

    def derivatives(self, free: Array, people: Array) -> tuple[Array, Array, Array]:
        if not len(free):
            return self.totals(free, people), free, np.zeros((0, 0, len(people)))
        if self.is_differentiable:
            return self.gathered(ResponseModel.derivatives, free, people)
        return self.by_band(self.differences, free, people)

    def differences(self, free: Array, people: Array, data: Batch) -> tuple[Array, Array, Array]:
        """The shifted points are more jobs for the program that `totals` uses, so a fit compiles only that."""
        shifts = DIFFERENCE * np.eye(len(free), len(free) + 1, 1)
        points = (free[:, None] + shifts[:, :, None]).reshape(len(free), -1)
        found = self.gathered(ResponseModel.probabilities, points, np.tile(people, len(free) + 1))
        by_shift = {name: np.stack(np.split(own, len(free) + 1, -1)) for name, own in found.items()}
        changes = {name: (own[1:] - own[0]) / DIFFERENCE for name, own in by_shift.items()}
        return scores(data, {name: own[0] for name, own in by_shift.items()}, changes)
