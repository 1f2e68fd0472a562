"""Models written as NumPyro programs. Their sites and edges are traced from the program itself."""

import copy
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Self

import jax
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.infer.inspect import get_model_relations
from numpyro.primitives import Messenger

from graphs.core.affine import AFFINE, degrees
from graphs.core.arrays import Array, Numeric, float64
from graphs.core.display import Drawable
from graphs.core.errors import ModelError, listing, unknown
from graphs.declare.parameters import Parameter, Parameters, Reader, Values, untraceable
from graphs.declare.sites import UNBOUNDED, Site, ends_of, sites_of
from graphs.declare.variants import apply_edit

Law = Callable[[Any, Any], Any]
"""From the parameters and the sites so far (`now.x`, and `now.previous.x`) to a NumPyro distribution."""

NO_KEY = np.zeros(2, np.uint32)
ONE_TRACE_AT_A_TIME = threading.RLock()
"""NumPyro keeps its handlers on one stack for all threads."""


@contextmanager
def running(what: str) -> Iterator[None]:
    """Report a fault in a user's program as theirs."""
    try:
        yield
    except ModelError:
        raise
    except jax.errors.JAXTypeError as error:
        raise untraceable(what) from error
    except Exception as error:
        raise ModelError(f"Running {what} failed with {type(error).__name__}: {error}") from error


class Sites(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise unknown("site", name, vars(self))


class Drive(Messenger):
    """Gives each sample site its own key, or the value that it must take. A value may be a function of the law.

    Where a value is NaN, the sites that are `read_again` are sampled.
    """

    def __init__(
        self,
        key: Callable[[str], Array],
        values: Mapping[str, Any],
        sites: Mapping[str, Site],
        read_again: Sequence[str],
    ) -> None:
        super().__init__()
        self.key, self.values, self.sites, self.read_again = key, values, sites, read_again

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] != "sample" or message["value"] is not None:
            return
        name, law = message["name"], message["fn"]
        if name not in self.values:
            message["kwargs"]["rng_key"] = self.key(name)
            return
        if callable(self.values[name]):
            message["value"] = self.values[name](law)
            return
        value = jax.numpy.asarray(self.values[name])
        if value.dtype.kind == "f":
            # A filler inside the support keeps a missing reading out of the weights and their gradients.
            blank = jax.numpy.zeros(self.sites[name].shape)
            filler = law.sample(self.key(name)) if name in self.read_again else law.support.feasible_like(blank)
            value = jax.numpy.where(jax.numpy.isnan(value), filler, value)
        message["value"] = value.astype(self.sites[name].dtype)


class Overrule(Messenger):
    """Replaces what a site has sampled, before its children read it."""

    def __init__(self, scheduled: Mapping[str, Array]) -> None:
        super().__init__()
        self.scheduled = scheduled

    def postprocess_message(self, message: dict[str, Any]) -> None:
        if message["type"] in ("sample", "deterministic") and message["name"] in self.scheduled:
            value, sampled = self.scheduled[message["name"]], jax.numpy.asarray(message["value"])
            message["value"] = jax.numpy.where(jax.numpy.isnan(value), sampled, value).astype(sampled.dtype)


@dataclass(frozen=True, eq=False)
class Dynamics:
    """A state-space model without its values: what filters are compiled for."""

    first: Callable[[Any], object]
    step: Callable[[Any, Any], object]
    observed: tuple[str, ...]
    controls: Mapping[str, float]
    example: Values

    def reader(self, values: Values, controls: Mapping[str, Numeric] | None = None) -> Reader:
        return values.reader(**{**self.controls, **(controls or {})})

    @cached_property
    @float64
    def sites(self) -> tuple[dict[str, Site], dict[str, Site]]:
        """The sites of the first state, which are the state, and those of a step."""
        p = self.reader(self.example)
        with numpyro.validation_enabled(False):  # a step may have no noise at all
            with running("the first state"):
                start = handlers.trace(handlers.seed(self.first, 0)).get_trace(p)
            state = sites_of(start)
            with running("a step"):
                previous = Sites(**{name: start[name]["value"] for name in state})
                step = sites_of(handlers.trace(handlers.seed(self.step, 0)).get_trace(p, previous))
                moving = self.with_moving_bounds({name: start[name]["value"] for name in state})
        return tuple(  # type: ignore[return-value]
            {name: site._replace(bounds=UNBOUNDED, states=()) if name in own else site for name, site in sites.items()}
            for sites, own in zip((state, step), moving, strict=True)
        )

    def with_moving_bounds(self, state: Mapping[str, Array]) -> list[set[str]]:
        """For the first state and for a step, the sites whose range depends on a parameter or on another site."""

        def ends(values: Values, controls: Any, state: Any, key: Array) -> list[dict[str, Any]]:
            p = self.reader(values, controls)
            traces = [
                handlers.trace(handlers.seed(self.first, key)).get_trace(p),
                handlers.trace(handlers.seed(self.step, key)).get_trace(p, Sites(**state)),
            ]
            return [
                {name: ends_of(own["fn"]) for name, own in trace.items() if own["type"] == "sample"} for trace in traces
            ]

        jaxpr, shapes = jax.make_jaxpr(ends, return_shape=True)(
            self.example, dict(self.controls), state, jax.random.key(0)
        )
        found = jax.tree.unflatten(jax.tree.structure(shapes), degrees(jaxpr.jaxpr, [AFFINE] * len(jaxpr.in_avals)))
        return [{name for name, own in by_name.items() if any(own)} for by_name in found]

    @property
    def state(self) -> dict[str, Site]:
        return self.sites[0]

    @property
    def hidden(self) -> list[str]:
        return [name for name, site in self.sites[1].items() if name not in self.observed and not site.observed]

    @cached_property
    @float64
    def parents(self) -> dict[str, list[tuple[str, int]]]:
        """For each site of a step, the sites and controls that it reads, with 1 for those of the previous step."""

        def program() -> None:
            previous = {n: numpyro.param(f"previous({n})", np.zeros(s.shape, s.dtype)) for n, s in self.state.items()}
            controls = {name: numpyro.param(name, np.float64(value)) for name, value in self.controls.items()}
            self.step(self.reader(self.example, controls), Sites(**previous))

        with running("a step"), numpyro.validation_enabled(False), np.errstate(all="ignore"):
            found = get_model_relations(program)
        earlier = {f"previous({name})": (name, 1) for name in self.state}
        return {
            name: [earlier.get(parent, (parent, 0)) for parent in (*sorted(found["sample_param"][name]), *parents)]
            for name, parents in found["sample_sample"].items()
        }

    @cached_property
    def read_again(self) -> list[str]:
        """The observed sites that another site depends on."""
        read = {parent for parents in self.parents.values() for parent, lag in parents if not lag}
        return [name for name in self.observed if name in read]

    def parameters_read(self, values: Values) -> list[str]:
        p = self.reader(values)

        def run() -> None:
            first = {name: entry["value"] for name, entry in self.run(p, None, NO_KEY, {}).items()}
            self.run(p, first, NO_KEY, {})

        jax.eval_shape(run)
        return list(p._read)

    def check(self) -> None:
        state, step = self.sites
        if not state:
            raise ModelError("The program for the first state has no site.")
        for name, site in (*state.items(), *((name, step[name]) for name in self.hidden)):
            if site.observed:
                raise ModelError(f"The first state has the factor or observation '{name}'. Only a step can.")
            if site.reweighted:
                raise ModelError(f"The hidden site '{name}' is masked or scaled, so it is no distribution to step by.")
        for name, site in state.items():
            if name not in step or step[name].shape != site.shape:
                raise ModelError(
                    f"Site '{name}' is part of the state, so each step must give it anew, with shape {site.shape}."
                )
        for name in self.observed:
            if name not in step or name in state or not step[name].sampled:
                raise unknown("observed site", name, [n for n, site in step.items() if n not in state and site.sampled])
        if clash := self.controls.keys() & {*step, *self.example.shared}:
            raise ModelError(f"The control {listing(sorted(clash))} has the name of a site or a parameter.")
        self.parents  # noqa: B018  (tracing finds what JAX cannot follow)

    def run(
        self,
        p: Any,
        previous: Mapping[str, Array] | None,
        key: Array,
        values: Mapping[str, Any],
        scheduled: Mapping[str, Array] | None = None,
    ) -> dict[str, Any]:
        """The trace of a step, or of the first state. `key` is two 32-bit words.

        Sites in `values` are set and never sampled. Those in `scheduled` are sampled where they are NaN.
        """
        sites = self.sites[previous is not None]
        # By name, so that an added site leaves the others' random numbers alone.
        offsets = {name: np.array([zlib.crc32(name.encode()), 0], np.uint32) for name in sites}
        drive = Drive(
            lambda name: jax.random.wrap_key_data(jax.numpy.asarray(key) + offsets[name], impl="threefry2x32"),
            values,
            sites,
            self.read_again,
        )
        with (
            ONE_TRACE_AT_A_TIME,
            Overrule(scheduled or {}),  # outermost, so that it acts before the trace takes its copy
            handlers.trace() as trace,
            drive,
            numpyro.validation_enabled(False),
        ):
            self.first(p) if previous is None else self.step(p, Sites(**previous))
        return {name: trace[name] for name in sites}


class StateSpace(Drawable):
    """A hidden state that moves in steps, as two ordinary NumPyro programs.

    `first(p)` samples the state before the first step; its sites are the state. `step(p, previous)` samples those
    sites anew from `previous.name`, then the `observed` ones. `controls` gives known inputs with their defaults,
    which a step reads as `p.name`.
    """

    def __init__(
        self,
        first: Callable[[Any], object],
        step: Callable[[Any, Any], object],
        observed: Sequence[str],
        controls: Mapping[str, float] | None = None,
        **parameters: Parameter | Any,
    ) -> None:
        self.parameters = Parameters().add(**parameters)
        names = (observed,) if isinstance(observed, str) else tuple(observed)
        self.dynamics = Dynamics(first, step, names, dict(controls or {}), self.parameters.batch())
        self.dynamics.check()

    def copy(self) -> Self:
        return copy.copy(self)

    def with_values(self, **values: Any) -> Self:
        twin = self.copy()
        twin.parameters = self.parameters.set(**values)
        return twin

    @contextmanager
    def editing(self) -> Iterator[None]:
        yield
        self.dynamics = replace(self.dynamics, example=self.parameters.batch())
        self.dynamics.check()

    def variant(self, edit: Callable[[Self], object] | None = None, **values: Any) -> Self:
        twin = self.copy()
        with twin.editing():
            apply_edit(edit, twin)
        return twin.with_values(**values)

    def check_batch(self, values: Values, inputs: Mapping[str, Array] | None = None) -> None:
        """A program has no tables to check beyond the parameters' bounds."""

    def parameter(self, **parameters: Parameter | Any) -> None:
        self.parameters = self.parameters.add(**parameters)
        self.dynamics = replace(self.dynamics, example=self.parameters.batch())

    def fix(self, **values: Any) -> None:
        self.parameters = self.parameters.fix(**values)

    def tie(self, name: str, to: str | Callable[[Any], Any]) -> None:
        self.parameters = self.parameters.tie(name, to)

    def observe(self, name: str, law: Law) -> None:
        """Add an observed site at the end of each step."""
        if name in self.dynamics.sites[1]:
            raise ModelError(f"Site '{name}' is declared already. Use `replace` to change it.")
        inner = self.dynamics.step

        def step(p: Any, previous: Any) -> None:
            with handlers.trace() as trace:
                inner(p, previous)
            numpyro.sample(name, law(p, Sites(previous=previous, **{n: entry["value"] for n, entry in trace.items()})))

        self.dynamics = replace(self.dynamics, step=step, observed=(*self.dynamics.observed, name))

    def replace(self, name: str, law: Law) -> None:
        """Give a site of the step another distribution."""
        if name not in self.dynamics.sites[1]:
            raise unknown("site", name, self.dynamics.sites[1])
        inner = self.dynamics.step

        def step(p: Any, previous: Any) -> None:
            with (
                handlers.trace() as trace,
                _Swap(name, lambda: law(p, Sites(previous=previous, **{n: e["value"] for n, e in trace.items()}))),
            ):
                inner(p, previous)

        self.dynamics = replace(self.dynamics, step=step)

    def remove(self, name: str) -> None:
        """Remove an observed site."""
        if name not in self.dynamics.observed:
            raise unknown("observed site", name, self.dynamics.observed)
        inner = self.dynamics.step

        def step(p: Any, previous: Any) -> None:
            with handlers.block(hide=[name]), handlers.substitute(data={name: np.zeros(shape)}):
                inner(p, previous)

        shape = self.dynamics.sites[1][name].shape
        self.dynamics = replace(
            self.dynamics, step=step, observed=tuple(n for n in self.dynamics.observed if n != name)
        )


class _Swap(Messenger):
    def __init__(self, name: str, law: Callable[[], Any]) -> None:
        super().__init__()
        self.name, self.law = name, law

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "sample" and message["name"] == self.name:
            message["fn"] = self.law()
