"""`exact` on programs is right or it refuses, and every method uses NumPyro's own densities."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, sample
from scipy import integrate, stats
from support import close

import graphs
from graphs import ModelError, StateSpace


def above(density, cut, points=()):
    edges = sorted({-np.inf, cut, *points, np.inf})
    parts = np.array([integrate.quad(density, *ends)[0] for ends in itertools.pairwise(edges)])
    return parts[edges.index(cut) :].sum() / parts.sum()


def test_both_modes_are_found_far_out_in_the_prior():
    posterior = graphs.infer(lambda: sample("y", dist.Normal(sample("x", dist.Normal()) ** 2, 0.1)), {"y": 16.0})
    close(posterior["x"].above(0), 0.5, 1e-4)


def test_heavy_tails_are_followed():
    posterior = graphs.infer(lambda: sample("y", dist.Cauchy(sample("x", dist.Cauchy()))), {"y": 10.0})
    close(posterior["x"].above(2), above(lambda x: stats.cauchy.pdf(x) * stats.cauchy.pdf(10, x), 2, [10]), 1e-4)
    close(posterior.log_evidence, stats.cauchy.logpdf(10, 0, 2), 1e-6)
    assert not posterior.warnings

    posterior = graphs.infer(lambda: sample("y", dist.Bernoulli(logits=sample("x", dist.StudentT(3)))), {"y": 1})
    close(posterior["x"].above(1), above(lambda x: stats.t.pdf(x, 3) * stats.logistic.cdf(x), 1), 1e-4)
    assert "heavy" in graphs.infer(lambda: sample("x", dist.Cauchy())).warnings[0]


def test_a_vague_prior_and_a_moving_support():
    rate = graphs.infer(lambda: sample("y", dist.Poisson(sample("t", dist.Gamma(0.001, 0.001)))), {"y": 3})["t"]
    close([rate.mean, rate.below(2)], [3.001 / 1.001, stats.gamma.cdf(2, 3.001, scale=1 / 1.001)], 1e-4)

    def model():
        sample("y", dist.Uniform(0, sample("t", dist.Uniform(0, 10))))

    close(graphs.infer(model, {"y": 3.0})["t"].below(5), np.log(5 / 3) / np.log(10 / 3), 1e-3)
    close(graphs.infer(model)["y"].below(2), 0.2 * (1 + np.log(5)), 1e-3)


@pytest.mark.parametrize(("method", "tolerance"), [("exact", 1e-12), ("importance", 0.01)])
def test_a_count_has_every_state_that_its_parent_allows(method, tolerance):
    def model():
        sample("k", dist.Binomial(1 + sample("n", dist.Categorical(jnp.ones(3) / 3)), 0.5))

    close(graphs.infer(model, method=method)["k"], np.array([7, 11, 5, 1]) / 24, tolerance)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: sample("x", dist.Normal().mask(False)), "cannot settle.*improper.*'nuts'"),
        (lambda: sample("x", dist.Beta(0.05, 0.05)), "cannot settle.*beyond the numbers"),
        (lambda: sample("y", dist.Normal(jnp.log(sample("x", dist.Normal(1.4)))), obs=0.0), r"NaN for [78].?\d?%"),
        (lambda: sample("y", dist.Uniform(0, sample("x", dist.Uniform())), obs=2.0), "impossible"),
    ],
)
def test_what_cannot_be_integrated_is_refused(model, message):
    with pytest.raises(ModelError, match=message):
        graphs.infer(model)


def test_masks_scales_and_subsamples_count_or_are_refused():
    def model(handler):
        def program():
            with handler():
                x = sample("x", dist.Normal())
            sample("y", dist.Normal(x), obs=2.0)

        return program

    for handler, mean in ((lambda: handlers.mask(mask=False), 2.0), (lambda: handlers.scale(scale=3.0), 0.5)):
        close(graphs.infer(model(handler))["x"].mean, mean, 1e-6)
        with pytest.raises(ModelError, match="masked or scaled"):
            graphs.infer(model(handler), method="importance")
    with pytest.raises(ModelError, match="random subsample"):
        graphs.infer(model(lambda: numpyro.plate("rows", 4, subsample_size=2)), method="importance")

    def partly_seen():
        x = sample("x", dist.Normal())
        with numpyro.plate("rows", 2):
            sample("y", dist.Normal(x), obs=jnp.array([2.0, 9.0]), obs_mask=jnp.array([True, False]))

    for method, tolerance in (("exact", 1e-4), ("importance", 0.05)):
        posterior = graphs.infer(partly_seen, method=method)
        close([posterior["x"].mean, posterior.log_evidence], [1, stats.norm.logpdf(2, 0, 2**0.5)], tolerance)


def test_the_cases_of_a_table_each_get_their_own_grid():
    def model():
        sample("y", dist.Normal(sample("x", dist.Normal()), 0.1))

    posterior = graphs.infer(model, pd.DataFrame({"y": [0.0, 30.0]}))["x"]
    close(posterior.mean, np.array([0, 30]) / 1.01, 1e-6)
    close(posterior.quantile(0.5), np.array([0, 30]) / 1.01, 1e-4)


PRIORS = [
    lambda c, s: (dist.Normal(c, s), stats.norm(c, s)),
    lambda c, s: (dist.Cauchy(c, s), stats.cauchy(c, s)),
    lambda c, s: (dist.StudentT(2.0, c, s), stats.t(2, c, s)),
    lambda c, s: (dist.Laplace(c, s), stats.laplace(c, s)),
]
LINKS = [
    lambda xp, x: x,
    lambda xp, x: x**2,
    lambda xp, x: xp.abs(x - 1),
    lambda xp, x: x**3 - 6 * x,
    lambda xp, x: x + 4 * xp.sin(x),
]


def random_program(seed):
    """With the probability that x lies below each of some cuts, and the log evidence, from SciPy's densities."""
    rng, size = np.random.default_rng(seed), 1 + seed % 2
    priors = [PRIORS[rng.integers(4)](rng.normal(), 10 ** rng.uniform(-0.3, 0.5)) for _ in range(size)]
    link, (kind, noise) = LINKS[rng.integers(5)], (rng.integers(3), 10 ** rng.uniform(-1.3 / size, 0))
    reading, mixing = link(np, rng.normal() * 3), rng.uniform(0.1, 0.5)

    def model():
        x, *others = (sample(name, law) for name, (law, _) in zip("xw", priors, strict=False))
        sample("y", PRIORS[kind](link(jnp, x) + mixing * sum(map(jnp.tanh, others)), noise)[0], obs=reading)

    def axis(count, scale):
        angles = (np.arange(count) + 0.5) / count * np.pi - np.pi / 2
        return scale * np.tan(angles), scale * np.pi / count / np.cos(angles) ** 2

    (x, widths), (w, other) = axis(400_000 if size == 1 else 30_000, 5), axis(400, 2)
    shifts, shares = (mixing * np.tanh(w), priors[1][1].pdf(w) * other) if size == 2 else (np.zeros(1), np.ones(1))
    errors = (reading - link(np, x)[:, None] - shifts) / noise
    masses = priors[0][1].pdf(x) * widths * (PRIORS[kind](0, 1)[1].pdf(errors) @ shares) / noise
    cumulative = (masses.cumsum() - masses / 2) / masses.sum()
    levels = np.linspace(0.03, 0.97, 12)
    return model, np.interp(levels, cumulative, x), levels, np.log(masses.sum())


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 46), marks=pytest.mark.slow)])
def test_exact_is_right_or_refuses_on_random_programs(seeds):
    refusals = 0
    for seed in seeds:
        model, cuts, levels, log_evidence = random_program(seed)
        try:
            posterior = graphs.infer(model)
        except ModelError as error:
            assert "Use the method 'nuts'" in str(error)
            refusals += 1
            continue
        belief = posterior["x"]
        close([*map(belief.below, cuts), posterior.log_evidence], [*levels, log_evidence], 1e-3, f"seed {seed}")
    assert refusals <= len(seeds) / 10


def series(step, first=lambda p: sample("x", dist.Normal())):
    return StateSpace(first, lambda p, previous: step(sample("x", dist.Normal(previous.x))), ["y"])


def with_factor(x):
    sample("y", dist.Normal(x))
    numpyro.factor("pull", -((x - 2) ** 2) / 2)


def scaled(x):
    with handlers.scale(scale=4.0):
        sample("y", dist.Normal(x))


@pytest.mark.parametrize(
    ("method", "tolerance"), [("exact", 1e-6), ("gaussian", 1e-4), (graphs.Particles(100_000), 0.02)]
)
@pytest.mark.parametrize(
    ("step", "reading", "mean"),
    [
        (with_factor, 2.0, 1.6),
        (scaled, 2.0, 16 / 9),
        (lambda x: sample("y", dist.Normal(x, jnp.ones(2)).to_event()), [2.0, None], 4 / 3),
        (
            lambda x: sample("y", dist.MultivariateNormal(x + jnp.zeros(2), np.array([[1, 0.7], [0.7, 2]]))),
            [2.0, None],
            4 / 3,
        ),
    ],
)
def test_factors_scales_and_gaps_count_in_every_filter(step, reading, mean, method, tolerance):
    close(graphs.infer(series(step), {"y": [reading]}, method)["x"].mean, [mean], tolerance)


@pytest.mark.parametrize("method", ["exact", "gaussian", "particles"])
def test_a_step_that_gives_nan_says_so(method):
    model = series(lambda x: sample("y", dist.Normal(jnp.log(x + 2))))
    with pytest.raises(ModelError, match=r"Step 0 gives NaN for [\d.]+%"):
        graphs.infer(model, {"y": [1.0]}, method)


@pytest.mark.parametrize("law", [dist.Normal, lambda x: dist.StudentT(1e6, x)])
def test_a_filter_with_a_vague_start_follows_its_readings(law):
    model = series(lambda x: sample("y", law(x)), lambda p: sample("x", dist.Normal(0, 1000)))
    posterior = graphs.infer(model, {"y": [3.0, 3.3]})
    close(posterior["x"].mean, [3, 3.2], 1e-3)
    assert not posterior.warnings


def test_a_filter_finds_both_modes_and_heavy_tails():
    squared = series(lambda x: sample("y", dist.Normal(x**2, 0.1)))
    close(graphs.infer(squared, {"y": [16.0]})["x"].above(0), [0.5], 1e-3)

    def step(p, previous):
        sample("y", dist.Cauchy(sample("x", dist.Cauchy(previous.x, 0.5))))

    posterior = graphs.infer(StateSpace(lambda p: sample("x", dist.Cauchy(0, 0.5)), step, ["y"]), {"y": [10.0]})
    close(posterior["x"].above(2), [above(lambda x: stats.cauchy.pdf(x) * stats.cauchy.pdf(10, x), 2, [10])], 1e-3)


@pytest.mark.slow
def test_a_filter_that_cannot_settle_refuses():
    def step(p, previous):
        x = sample("x", dist.Normal(previous.x, 1).to_event())
        sample("y", dist.Normal(jnp.sin(3 * x).sum(), 0.05))

    model = StateSpace(lambda p: sample("x", dist.Normal(jnp.zeros(3)).to_event()), step, ["y"])
    with pytest.raises(ModelError, match=r"cannot settle.*'particles'"):
        graphs.infer(model, {"y": [1.0]})


def test_a_range_that_follows_a_parameter_is_not_frozen():
    def step(p, previous):
        sample("y", dist.Normal(sample("x", dist.Uniform(0, p.top)), 100.0))

    model = StateSpace(lambda p: sample("x", dist.Uniform(0, p.top)), step, ["y"], top=1.0)
    close(graphs.infer(model.with_values(top=4.0), {"y": [2.0]})["x"].mean, [2.0], 4e-3)
