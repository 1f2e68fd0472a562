"""Inference on a plain NumPyro model function: a dense grid, importance sampling, or NUTS."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np
import numpyro
import pandas as pd
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, DiscreteHMCGibbs

from graphs.core.arrays import Array, float64, logsumexp, softmax, sum_of, to_numpy
from graphs.core.errors import ModelError, check_count
from graphs.core.limits import check_memory
from graphs.declare.programs import running
from graphs.declare.sites import log_density
from graphs.inference.continuous import convergence, static_grid
from graphs.inference.continuous.axes import dimensions
from graphs.inference.continuous.grid_filter import Grid
from graphs.inference.continuous.posterior import WeightedPosterior, padded
from graphs.inference.continuous.program import Program, Result, not_a_number, programs
from graphs.inference.discrete.sampling import Importance
from graphs.inference.evidence import row_name
from graphs.inference.method import Method
from graphs.inference.problem import MOST_SAMPLES, MOST_SEED


@dataclass(frozen=True)
class Nuts(Method):
    """NumPyro's No-U-Turn sampler, with Gibbs steps for discrete sites."""

    name: ClassVar[str] = "nuts"
    draws: int = 1000
    warmup: int = 500
    chains: int = 4
    seed: int = 0

    def __post_init__(self) -> None:
        check_count("draws", self.draws, MOST_SAMPLES, least=4)
        check_count("warmup", self.warmup, MOST_SAMPLES)
        check_count("chains", self.chains, 64)
        check_count("seed", self.seed, MOST_SEED, least=0)


@float64
def suitable(program: Program) -> dict[str, type]:
    latent = program.latent
    has_chains = dimensions(latent) and all(site.states for site in latent.values() if site.discrete)
    exact = {"exact": Grid} if static_grid.has_grid(program) else {}
    return exact | ({"nuts": Nuts} if has_chains else {}) | {"importance": Importance}


def exact(program: Program, scheme: Grid) -> Result:
    return static_grid.integrate(program, scheme.cells)


def importance(program: Program, scheme: Importance) -> Result:
    for name in (name for name, site in program.latent.items() if site.reweighted):
        raise ModelError(f"'importance' draws from the prior, but '{name}' is masked or scaled. Use 'exact' or 'nuts'.")

    def sample(key: Array) -> tuple[dict[str, Array], Array]:
        trace = handlers.trace(handlers.seed(program.model, key)).get_trace()
        log_weight = sum_of(log_density(trace[name]) for name, site in program.sites.items() if site.observed)
        return {name: trace[name]["value"] for name in program.reported}, log_weight + 0.0

    check_memory(scheme.samples * program.size, f"{scheme.samples:,} points of this program")
    keys = jax.random.split(jax.random.key(scheme.seed), scheme.samples)
    points, log_weights = to_numpy(jax.jit(jax.vmap(sample))(keys))
    if share := np.isnan(log_weights).mean():
        raise not_a_number("The program", share, "the draws from its prior")
    weights = softmax(log_weights)
    log_evidence = logsumexp(log_weights, 0) - math.log(scheme.samples)
    return Result(points, weights, log_evidence, {"ess": 1 / (weights**2).sum()})


def nuts(program: Program, scheme: Nuts) -> Result:
    program.room(scheme.draws * scheme.chains)
    mixed = any(site.discrete for site in program.latent.values())
    kernel = DiscreteHMCGibbs(NUTS(program.model)) if mixed else NUTS(program.model)
    sampler = MCMC(
        kernel,
        num_warmup=scheme.warmup,
        num_samples=scheme.draws,
        num_chains=scheme.chains,
        chain_method="sequential" if mixed else "vectorized",
        progress_bar=False,
    )
    field = "hmc_state.diverging" if mixed else "diverging"
    sampler.run(jax.random.key(scheme.seed), extra_fields=(field,))
    chains = to_numpy(sampler.get_samples(group_by_chain=True))
    continuous = [
        draws for name, draws in chains.items() if name in program.latent and not program.latent[name].discrete
    ]
    divergences = np.sum(sampler.get_extra_fields()[field])
    r_hat = max(convergence.r_hat(draws).max() for draws in continuous)
    ess = min(convergence.bulk_ess(draws).min() for draws in continuous)
    health = {
        "ess": ess,
        "r_hat": r_hat,
        "divergences": np.asarray(divergences),
        "converged": np.asarray(r_hat < convergence.LARGEST_R_HAT and ess >= convergence.FEWEST_EFFECTIVE),
    }
    count = scheme.draws * scheme.chains
    points = {name: draws.reshape(count, *draws.shape[2:]) for name, draws in chains.items()}
    return Result(points, np.full(count, 1 / count), None, health)


@float64
def infer_program(function: Callable, evidence: Any, scheme: Grid | Nuts | Importance) -> WeightedPosterior:
    cases = programs(function, evidence)
    index = evidence.index if isinstance(evidence, pd.DataFrame) else None
    if any(case.latent.keys() != cases[0].latent.keys() for case in cases):
        raise ModelError("For a NumPyro program, every row of a table must observe the same sites.")
    if not cases[0].latent:
        raise ModelError("The program has no unobserved sample site to infer.")
    engines: dict[str, Callable[..., Result]] = {"exact": exact, "nuts": nuts, "importance": importance}
    results = []
    for place, case in enumerate(cases):
        try:
            with running("the program"), numpyro.validation_enabled(scheme.name == "nuts"):
                results.append(engines[scheme.name](case, scheme))
            if results[-1].log_evidence == -np.inf:
                raise ModelError("The evidence is impossible at every point tried.")
        except ModelError as error:
            raise error if index is None else type(error)(f"For the case{row_name(index, place)}: {error}") from None
    points, weights, log_evidence, health = jax.tree.map(padded, *to_numpy(results))
    points = {name: values[:, None] for name, values in points.items()}
    sites = {
        name: site._replace(states=tuple(sorted({state for case in cases for state in case.sites[name].states})))
        for name, site in cases[0].sites.items()
    }
    return WeightedPosterior(scheme.name, index, log_evidence, health, sites, points, weights[:, None])
