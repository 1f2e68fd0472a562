"""The sites of a NumPyro trace: what they hold, and their log densities."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from graphs.core.arrays import Array
from graphs.core.errors import ModelError

UNBOUNDED = (-np.inf, np.inf)


class Site(NamedTuple):
    """`states` lists the values of a discrete site that has finitely many."""

    shape: tuple[int, ...]
    dtype: Any
    discrete: bool = False
    states: tuple[int, ...] = ()
    bounds: tuple[float, float] = UNBOUNDED
    sampled: bool = True
    observed: bool = False
    reweighted: bool = False
    """Whether a mask or a scale makes its density other than that of its draws."""
    divisible: bool = True
    """Whether some of its numbers have a density without the others."""


def unwrapped(law: Any) -> tuple[Any, Any]:
    """The distribution inside plates, events and masks, with the mask over its batch or None."""
    mask = None
    while isinstance(law, dist.Independent | dist.ExpandedDistribution | dist.MaskedDistribution):
        if isinstance(law, dist.MaskedDistribution):
            mask = law._mask if mask is None else mask & law._mask
        elif isinstance(law, dist.Independent) and mask is not None:
            mask = jnp.reshape(mask, jnp.shape(mask) + (1,) * law.reinterpreted_batch_ndims)
        law = law.base_dist
    return law, mask


def ends_of(law: Any) -> tuple[Any, Any]:
    support = unwrapped(law)[0].support
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)


def sampled_site(entry: Mapping[str, Any], site: Site) -> Site:
    (law, mask), (low, high) = unwrapped(entry["fn"]), ends_of(entry["fn"])
    bounds, states = (float(np.min(low)), float(np.max(high))), range(0)
    if law.has_enumerate_support:
        states = range(int(bounds[0]), int(bounds[1]) + 1) if np.isfinite(bounds).all() else range(2)
    return site._replace(
        discrete=law.support.is_discrete,
        states=tuple(states),
        bounds=bounds,
        observed=entry["is_observed"],
        reweighted=mask is not None or entry["scale"] is not None,
        divisible=not law.event_shape or isinstance(law, dist.MultivariateNormal),
    )


def sites_of(trace: Mapping[str, Any]) -> dict[str, Site]:
    sites = {}
    for name, entry in trace.items():
        if entry["type"] == "plate" and entry["args"][1] not in (None, entry["args"][0]):
            raise ModelError(f"The plate '{name}' takes a random subsample, so the program has no one density.")
        if entry["type"] in ("sample", "deterministic"):
            value = np.asarray(entry["value"])
            site = Site(value.shape, value.dtype, value.dtype.kind in "iub", sampled=entry["type"] == "sample")
            sites[name] = sampled_site(entry, site) if site.sampled else site
    return sites


def without(law: Any, value: Array, missing: Array) -> Array:
    """A multivariate Gaussian's log density with some components integrated out."""
    is_cut = missing[..., None] | missing[..., None, :]
    covariance = jnp.where(is_cut, np.eye(value.shape[-1]), law.covariance_matrix)
    rest = dist.MultivariateNormal(law.loc, covariance, validate_args=False)
    return rest.log_prob(jnp.where(missing, law.loc, value)) + missing.sum(-1) * np.log(2 * np.pi) / 2


def log_density(entry: Mapping[str, Any], missing: Array | None = None) -> Array:
    """What a sample site adds to NumPyro's log joint. Outside its support that is minus infinity."""
    value, (law, mask) = entry["value"], unwrapped(entry["fn"])
    if isinstance(law, dist.Unit):
        logs = law.log_prob(value)
    elif missing is not None and isinstance(law, dist.MultivariateNormal):
        logs = without(law, value, missing)
    else:
        value = jnp.broadcast_to(value, jnp.broadcast_shapes(jnp.shape(value), entry["fn"].shape()))
        logs = jnp.where(law.support(value), (law if mask is None else law.mask(mask)).log_prob(value), -jnp.inf)
        if missing is not None:
            logs = jnp.where(jnp.any(missing, tuple(range(-len(law.event_shape), 0))), 0.0, logs)
    logs = logs if mask is None else jnp.where(mask, logs, 0.0)
    inner = entry["fn"].event_dim - law.event_dim
    logs = jnp.broadcast_to(
        logs, jnp.broadcast_shapes(logs.shape, entry["fn"].shape()[: len(entry["fn"].batch_shape) + inner])
    )
    logs = logs.sum(tuple(range(-inner, 0)))
    return jnp.sum(logs if entry["scale"] is None else entry["scale"] * logs)
