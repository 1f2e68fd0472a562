"""The assumed-density filter, against a Kalman filter, quadrature and the grid."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import sample
from scipy import stats
from support import close

import graphs
from graphs import ModelError, Parameter, StateSpace
from graphs.inference.continuous.gaussian_series import _run
from graphs.inference.continuous.gaussian_step import is_linear


def linear_model(seed, size, readings):
    rng = np.random.default_rng(seed)
    roots = [rng.normal(size=(count, count + 2)) for count in (size, size, readings)]
    start, process, noise = (root @ root.T for root in roots)
    move, look = rng.normal(size=(size, size)) / (1 + size**0.5), rng.normal(size=(readings, size))

    def step(p, previous):
        x = sample("x", dist.MultivariateNormal(move @ previous.x + p.push, process))
        sample("y", dist.MultivariateNormal(look @ x + 1, noise))

    model = StateSpace(
        lambda p: sample("x", dist.MultivariateNormal(jnp.ones(size), start)), step, ["y"], {"push": 0.0}
    )

    def kalman(series, pushes):
        mean, covariance, total, rows = np.ones(size), start, 0.0, []
        for y, push in zip(series, pushes, strict=True):
            ahead = mean, covariance = move @ mean + push, move @ covariance @ move.T + process
            if (seen := ~np.isnan(y)).any():
                spread = look[seen] @ covariance @ look[seen].T + noise[np.ix_(seen, seen)]
                gain, error = covariance @ look[seen].T @ np.linalg.inv(spread), y[seen] - look[seen] @ mean - 1
                total += stats.multivariate_normal.logpdf(error, cov=spread)
                mean, covariance = mean + gain @ error, covariance - gain @ look[seen] @ covariance
            rows.append((mean, covariance, *ahead))
        smoothed = [rows[-1][:2]]
        for (mean, covariance, *_), (*_, ahead, wider) in zip(rows[-2::-1], rows[:0:-1], strict=True):
            gain = covariance @ move.T @ np.linalg.inv(wider)
            smoothed.insert(
                0, (mean + gain @ (smoothed[0][0] - ahead), covariance + gain @ (smoothed[0][1] - wider) @ gain.T)
            )
        return rows, smoothed, total

    return model, kalman


@pytest.mark.parametrize(("size", "readings", "gaps"), [(1, 1, 0), (4, 2, 0), (3, 3, 0.3), (20, 14, 0.3)])
def test_a_linear_model_gets_the_kalman_filter(size, readings, gaps):
    rng, (model, kalman) = np.random.default_rng(0), linear_model(size, size, readings)
    series, pushes = 3 * rng.normal(size=(3, 8, readings)), rng.normal(size=8)
    series[rng.random(series.shape) < gaps] = np.nan
    expected = [kalman(own, pushes) for own in series]
    for part, filtered in enumerate((True, False)):
        posterior = graphs.infer(model, {"y": series, "push": pushes}, "gaussian", filtered=filtered)
        close(posterior["x"].mean, np.ravel([[row[0] for row in own[part]] for own in expected]), 1e-9)
        close(posterior["x"].variance, np.ravel([[np.diag(row[1]) for row in own[part]] for own in expected]), 1e-9)
        close(posterior.log_evidence, [own[2] for own in expected], 1e-9)
    exact = graphs.infer(model, {"y": series, "push": pushes}, filtered=False)
    close(exact["x"].mean, posterior["x"].mean, 0)

    mean, covariance, ahead, wider = expected[0][0][0]
    ratio = np.linalg.solve(wider, covariance)
    divergence = (
        np.trace(ratio) - size - np.linalg.slogdet(ratio)[1] + (mean - ahead) @ np.linalg.solve(wider, mean - ahead)
    )
    close(exact.surprise.iloc[0], divergence / 2, 1e-8)


def walk(reading, move=lambda previous: dist.Normal(previous.x, 1.0), first=lambda: dist.Normal(0.0, 1.0)):
    def step(p, previous):
        sample("y", reading(sample("x", move(previous))))

    return StateSpace(lambda p: sample("x", first()), step, ["y"])


@pytest.mark.parametrize(
    ("reading", "linear"),
    [
        (lambda x: dist.Normal(2 * x / 3 - 1, 2.0), True),
        (lambda x: dist.Normal(jnp.stack([x, -x])[1], 2.0), True),
        (lambda x: dist.Normal(jnp.clip(x, -1e6, 1e6), 2.0), False),
        (lambda x: dist.Normal(x * x, 2.0), False),
        (lambda x: dist.Normal(x, 1 + 1e-12 * jnp.abs(x)), False),
        (lambda x: dist.Normal(jnp.where(x > 1e9, 0, x)), False),
        (lambda x: dist.Laplace(x), False),
    ],
)
def test_only_what_is_linear_counts_as_linear(reading, linear):
    dynamics = walk(reading).dynamics
    assert is_linear(dynamics, dynamics.example) == linear


@pytest.mark.parametrize(
    ("model", "reading", "tolerance"),
    [
        (walk(lambda x: dist.Bernoulli(logits=2 * x)), 1, 1e-3),
        (walk(lambda x: dist.Poisson(jnp.exp(x))), 1000, 1e-4),
        (walk(lambda x: dist.Normal(x + 0.1 * x**3, 0.01)), 5.0, 1e-4),
        (walk(lambda x: dist.Normal(x), lambda previous: dist.StudentT(8.0, previous.x)), 2.0, 5e-3),
        (
            walk(
                lambda x: dist.Poisson(x),
                lambda previous: dist.Gamma(20.0, 20 / previous.x),
                lambda: dist.LogNormal(1, 0.3),
            ),
            5,
            0.03,
        ),
    ],
)
def test_a_first_step_has_the_moments_of_the_exact_posterior(model, reading, tolerance):
    def program():
        trace = numpyro.handlers.trace(numpyro.handlers.scope(model.dynamics.first, "first")).get_trace(None)
        model.dynamics.step(
            None, type("Previous", (), {"x": trace["x"]["value"] if "x" in trace else trace["first/x"]["value"]})
        )

    found = graphs.infer(model, {"y": [reading]}, "gaussian")
    exact = graphs.infer(program, {"y": reading})
    close(
        [found["x"].mean[0], found["x"].sd[0], found.log_evidence],
        [exact["x"].mean, exact["x"].sd, exact.log_evidence],
        tolerance,
    )
    assert found.converged


def test_a_volatile_walk_with_sharp_readings_stays_near_a_long_particle_filter():
    def first(p):
        sample("v", dist.Normal(-1, 0.5))
        sample("x", dist.Normal(0, 1))

    def step(p, previous):
        v = sample("v", dist.Normal(previous.v, 0.2))
        sample("y", dist.Normal(sample("x", dist.Normal(previous.x, jnp.exp(v / 2))), 0.1))

    model, evidence = StateSpace(first, step, ["y"]), {"y": [0.2, 0.1, 0.5, 2.5, 1.0, 3.0, 2.9]}
    found, sampled = (
        graphs.infer(model, evidence, "gaussian"),
        graphs.infer(model, evidence, "particles", particles=400_000),
    )
    close(found["v"].mean, sampled["v"].mean, 0.04)
    close(found["x"].mean, sampled["x"].mean, 0.01)


def test_a_switching_model_is_exact_for_two_steps_and_a_discrete_one_for_all():
    def first(p):
        sample("calm", dist.Bernoulli(0.4))
        sample("x", dist.Normal())

    def step(p, previous):
        calm = sample("calm", dist.Bernoulli(jnp.where(previous.calm, 0.8, 0.3)))
        sample("y", dist.Normal(sample("x", dist.Normal(previous.x + calm, 1.5 - calm))))

    model, evidence = StateSpace(first, step, ["y"]), {"y": [2.0, -1.0]}
    found, exact = graphs.infer(model, evidence, "gaussian"), graphs.infer(model, evidence)
    close(found["calm"], exact["calm"], 1e-6)
    close(found["x"].variance, exact["x"].variance, 1e-6)

    def flips(p, previous):
        sample("y", dist.Normal(sample("calm", dist.Bernoulli(jnp.where(previous.calm, 0.8, 0.3)))))

    model, evidence = StateSpace(lambda p: sample("calm", dist.Bernoulli(0.4)), flips, ["y"]), {"y": [2.0, -1, 0, 1]}
    close(*(graphs.infer(model, evidence, method, filtered=False)["calm"] for method in ("gaussian", "exact")))


def test_many_curved_dimensions_are_filtered_as_each_alone():
    def step(p, previous):
        sample("y", dist.Bernoulli(logits=sample("x", dist.Normal(previous.x, 0.5))))

    readings = np.random.default_rng(0).integers(2, size=(5, 8))
    together = graphs.infer(
        StateSpace(lambda p: sample("x", dist.Normal(jnp.zeros(8))), step, ["y"]), {"y": readings}, "gaussian"
    )
    alone = graphs.infer(StateSpace(lambda p: sample("x", dist.Normal()), step, ["y"]), {"y": readings.T}, "gaussian")
    close(together["x"].mean.unstack(), alone["x"].mean.unstack().T, 0.1)


@pytest.mark.parametrize(("law", "tolerance"), [(dist.Normal, 1e-7), (lambda x: dist.Bernoulli(logits=x), 1e-5)])
def test_the_evidence_has_a_gradient(law, tolerance):
    def step(p, previous):
        sample("y", law(sample("x", dist.Normal(previous.x, p.drift))))

    model = StateSpace(lambda p: sample("x", dist.Normal()), step, ["y"], drift=0.5)

    def log_evidence(drift):
        values = model.parameters.batch().vary(drift=drift[None])
        readings = {"y": np.array([[1.0, 1.0, np.nan, 0.0]])}
        return _run.__wrapped__(
            model.dynamics, graphs.Gaussian(), "filtered", False, values, readings, {}
        ).log_predictive.sum()

    with jax.enable_x64(True):
        both = jax.jit(jax.value_and_grad(log_evidence))
        (_, slope), (higher, _), (lower, _) = (both(jnp.array(0.5 + shift)) for shift in (0, 1e-4, -1e-4))
    close(slope, (np.float64(higher) - np.float64(lower)) / 2e-4, tolerance)


@dataclass(frozen=True)
class Stubborn(graphs.Gaussian):
    name = "stubborn"
    weight: graphs.Setting = Parameter(0.5, (0, 1), free=True)  # noqa: RUF009

    def update(self, predicted, filtered):
        return filtered._replace(mean=predicted.mean + self.weight * (filtered.mean - predicted.mean))


def test_a_users_filter_changes_each_update():
    model = walk(dist.Normal)
    close(graphs.infer(model, {"y": [3.0, 3.0]}, Stubborn(weight=0.25))["x"].mean, [0.5, 0.5 + 2.5 * 0.625 / 4], 1e-12)
    with pytest.raises(ModelError, match="only filters"):
        graphs.infer(model, {"y": [3.0]}, Stubborn, filtered=False)
