"""A plain NumPyro model function with one case of evidence."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import pandas as pd
from jaxtyping import Float, Shaped
from numpyro import handlers
from numpyro.distributions import BernoulliLogits, BernoulliProbs, CategoricalLogits, CategoricalProbs, ImproperUniform
from numpyro.infer import init_to_uniform
from numpyro.primitives import Messenger

from graphs.core.arrays import Array, float64, to_numpy
from graphs.core.errors import ModelError, unknown
from graphs.core.limits import check_memory
from graphs.declare.programs import running
from graphs.declare.sites import ends_of, sites_of, unwrapped
from graphs.inference.evidence import is_blank

FIXED_STATES = (BernoulliLogits, BernoulliProbs, CategoricalLogits, CategoricalProbs)
PROBES = 4096


class Result(NamedTuple):
    """The posterior of one case. NUTS gives no log evidence."""

    points: dict[str, Shaped[Array, "point ..."]]
    weights: Float[Array, " point"]
    log_evidence: Float[Array, ""] | None
    diagnostics: dict[str, Array]


def is_program(model: object) -> bool:
    return inspect.isfunction(model) or isinstance(model, functools.partial | handlers.Messenger)


def if_improper(site: dict[str, Any]) -> Any:
    """A value for a site that cannot be sampled."""
    is_improper = site["type"] == "sample" and isinstance(unwrapped(site["fn"])[0], ImproperUniform)
    return init_to_uniform(site) if is_improper and not site["is_observed"] else None


class ProperFillers(Messenger):
    """With `obs_mask`, NumPyro leaves the unused part of `NAME_unobserved` with no density. This gives it its own."""

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "sample" and message["name"].endswith("_unobserved"):
            law = message["fn"]
            base = unwrapped(law)[0]
            inner = law.event_dim - base.event_dim
            message["fn"] = base.expand(law.shape()[: len(law.batch_shape) + inner]).to_event(inner)


class Program:
    """The evidence holds its arguments, and values for its sample sites."""

    @float64
    def __init__(self, function: Callable, evidence: Mapping[str, Any]) -> None:
        accepted = inspect.signature(function).parameters
        arguments = {name: value for name, value in evidence.items() if name in accepted}
        arguments = {
            name: np.asarray(value) if isinstance(value, list | pd.Series) else value
            for name, value in arguments.items()
        }
        bare = ProperFillers(functools.partial(function, **arguments))
        with running("the program"), numpyro.validation_enabled(False):
            sampled = [name for name, site in sites_of(self.trace(bare)).items() if site.sampled]
            for name in evidence.keys() - arguments - set(sampled):
                raise unknown("site or argument", name, [*sampled, *accepted])
            given = {name: np.asarray(value) for name, value in evidence.items() if name not in arguments}
            self.model = handlers.condition(bare, given)
            self.example = self.trace(self.model)
            self.sites = sites_of(self.example)
            while self.find_more_states():
                pass
        self.reported = [name for name, site in self.sites.items() if not site.observed]

    @staticmethod
    def trace(model: Callable, key: Any = 0) -> dict[str, Any]:
        return handlers.trace(handlers.substitute(handlers.seed(model, key), substitute_fn=if_improper)).get_trace()

    @property
    def latent(self) -> dict[str, Any]:
        return {name: site for name, site in self.sites.items() if site.sampled and not site.observed}

    def find_more_states(self) -> bool:
        """Widens each discrete site whose range follows others, such as a binomial count, over all their states."""
        listed = {name: site for name, site in self.latent.items() if site.states}
        moving = [name for name in listed if not isinstance(unwrapped(self.example[name]["fn"])[0], FIXED_STATES)]
        if not moving:
            return False

        def ends(key: Array, states: dict[str, Array]) -> dict[str, Any]:
            trace = handlers.trace(handlers.substitute(handlers.seed(self.model, key), states)).get_trace()
            return {name: ends_of(trace[name]["fn"]) for name in moving}

        rng = np.random.default_rng(0)
        states = {name: rng.choice(site.states, (PROBES, *site.shape)) for name, site in listed.items()}
        found = to_numpy(jax.jit(jax.vmap(ends))(jax.random.split(jax.random.key(0), PROBES), states))
        for name, (low, high) in found.items():
            lowest, highest = min(low.min(), listed[name].states[0]), max(high.max(), listed[name].states[-1])
            check_memory(64 * int(highest - lowest), f"The states of '{name}'")
            self.sites[name] = listed[name]._replace(states=tuple(range(int(lowest), int(highest) + 1)))
        return any(self.sites[name].states != listed[name].states for name in moving)

    def room(self, points: int) -> None:
        numbers = sum(math.prod(self.sites[name].shape) for name in self.reported)
        check_memory(points * (numbers + 1), f"{points:,} points of this program")

    @property
    def size(self) -> int:
        return sum(math.prod(site.shape) for site in self.sites.values())


def programs(function: Callable, evidence: Any) -> list[Program]:
    if isinstance(evidence, pd.DataFrame):
        if evidence.empty:
            raise ModelError("The table of evidence has no rows.")
        cases = [
            {name: value for name, value in row.items() if not is_blank(value)} for row in evidence.to_dict("records")
        ]
    elif evidence is None or isinstance(evidence, Mapping):
        cases = [dict(evidence or {})]
    else:
        raise ModelError(f"Evidence is a mapping from site to value or a DataFrame, not {type(evidence).__name__}.")
    return [Program(function, case) for case in cases]


def not_a_number(what: str, share: float, among: str) -> ModelError:
    return ModelError(
        f"{what} gives NaN for {100 * share:.2g}% of {among}. Look for the logarithm or the root of a negative number, "
        "a negative scale, or NaN in the data."
    )
