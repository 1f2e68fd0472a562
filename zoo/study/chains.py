"""Samples the hierarchical posterior with NumPyro's NUTS, one chain a core."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.linalg import cho_solve, solve_triangular
from numpyro.infer import NUTS, init_to_value
from tqdm import tqdm

from graphs.arrays import Array, to_numpy
from graphs.parallel import on_all_cores
from zoo.study.likelihood import Likelihood
from zoo.study.population import EFFECT_SD, SPREAD_SD, Laplace, Units

ITERATIONS_A_CALL = 10


def total_likelihood(likelihood: Likelihood, active: Array) -> Callable[[Array], Array]:
    """The log likelihood of (parameter, unit) points, in chunks that stay in the cache."""
    rule, size, groups = likelihood.rule, likelihood.rule.task.fitting_chunk, []
    for band, batch in likelihood.batches.items():
        if len(own := np.flatnonzero(likelihood.band[active] == band)):
            width = -(-len(own) // -(-len(own) // size))
            index = np.resize(own, (-(-len(own) // width), width))
            chunks = jax.tree.map(lambda column, at=likelihood.place[active[index]]: np.moveaxis(column[..., at], -2, 0), batch)
            groups.append((index, np.arange(index.size).reshape(index.shape) < len(own), chunks))

    def with_gradient(points: Array) -> tuple[Array, Array]:
        value, gradient = 0.0, jnp.zeros_like(points)
        for index, real, chunks in groups:
            totals, slopes = jax.lax.map(lambda job: rule.slopes(likelihood.values, points[:, job[0]], job[1])[:2], (index, chunks))
            value += (totals * real).sum()
            gradient = gradient.at[:, index].add(slopes.swapaxes(0, 1) * real)
        return value, gradient

    @jax.custom_vjp
    def total(points: Array) -> Array:
        return with_gradient(points)[0]

    total.defvjp(with_gradient, lambda gradient, weight: (weight * gradient,))
    return total


def hierarchical_model(likelihood: Likelihood, units: Units, guide: Laplace) -> Callable[[], None]:
    """The exact posterior, in coordinates that the Gaussian approximation makes nearly independent and standard.

    People are then neither centred nor non-centred, but each as far centred as their own data warrant.
    """
    total, space = total_likelihood(likelihood, units.active), likelihood.space
    information, root = units.by_person(guide.information), np.linalg.cholesky(guide.covariance)

    def standard(name: str, shape: tuple[int, ...]) -> Array:
        return numpyro.sample(name, dist.ImproperUniform(dist.constraints.real, (), shape))

    def model() -> None:
        effects = guide.effects + (root @ standard("effect_noise", (len(root),))).reshape(guide.effects.shape)
        spread = numpyro.sample("spread", dist.HalfNormal(SPREAD_SD).expand([len(space)]).to_event())
        shift = units.design @ effects
        pull = jax.ops.segment_sum(guide.pull - jnp.einsum("uab,ub->ua", guide.information, shift), units.person, units.people)
        lower = jnp.linalg.cholesky(information + jnp.diag(spread**-2))
        noise = solve_triangular(lower, standard("person_noise", (units.people, len(space)))[..., None], lower=True, trans=1)
        deviations = (cho_solve((lower, True), pull[..., None]) + noise)[..., 0]
        points = numpyro.deterministic("points", shift + deviations[units.person])
        numpyro.deterministic("effects", effects)
        numpyro.factor("means", sum(space.log_prior(axis, own) for axis, own in zip(space.axes, effects[0], strict=True)))
        numpyro.factor("contrasts", dist.Normal(0, EFFECT_SD).log_prob(effects[1:]).sum())
        numpyro.factor("people", dist.Normal(0, spread).log_prob(deviations).sum() - jnp.log(jnp.einsum("paa->pa", lower)).sum())
        numpyro.factor("responses", total(points.T))

    return model


def sample(model: Callable[[], None], start: dict[str, Array], chains: int, warmup: int, draws: int, seed: int) -> dict[str, Array]:
    """(chain, draw, ...) arrays for the model's sites, with `diverging` and `steps`. Chains start apart, around `start`."""
    rng, states = np.random.default_rng(seed), []
    kernel = NUTS(model, step_size=0.2, target_accept_prob=0.85, init_strategy=init_to_value(values=start))
    for key in jax.random.split(jax.random.key(seed), chains):
        point = {name: own + rng.normal(0, 0.2 if name == "spread" else 0.7, own.shape) for name, own in (start | {"spread": np.log(start["spread"])}).items()}
        states.append(kernel.init(key, warmup, point, (), {}))
    finish = kernel.postprocess_fn((), {})

    def iterate(state: Any, _: None) -> Any:
        state = kernel.sample(state, (), {})
        return state, finish(state.z) | {"diverging": state.diverging, "steps": state.num_steps}

    # Compiled here, since NumPyro cannot be traced from several threads.
    advance = jax.jit(lambda state: jax.lax.scan(iterate, state, length=ITERATIONS_A_CALL)).lower(states[0]).compile()
    calls = -(-(warmup + draws) // ITERATIONS_A_CALL)
    with tqdm(total=chains * calls * ITERATIONS_A_CALL, desc="sampling", leave=False, disable=None) as progress:

        def run(state: Any) -> Any:
            state, kept = advance(state)
            progress.update(ITERATIONS_A_CALL)
            return state, to_numpy(kept)

        blocks = []
        for _ in range(calls):
            states, kept = map(list, zip(*on_all_cores(run, states), strict=True))
            blocks.append(jax.tree.map(lambda *own: np.stack(own), *kept))
    return jax.tree.map(lambda *own: np.concatenate(own, axis=1)[:, warmup : warmup + draws], *blocks)
