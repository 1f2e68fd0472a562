import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from support import close, weather

import graphs
from graphs import ModelError, StateSpace


def drift_step(p, previous):
    x = numpyro.sample("x", dist.Normal(p.keep * previous.x + p.push, 0.7))
    numpyro.sample("y", dist.Normal(x, 1.2))


DRIFT = StateSpace(lambda p: numpyro.sample("x", dist.Normal(1.0, 2.0)), drift_step, ["y"], {"push": 0.0}, keep=0.9)
READINGS = {"y": [0.5, 2.0, None, 4.5, 3.0, -1.0], "push": [0, 1, 0.5, 2, -1, -3]}


def kalman(readings, pushes):
    mean, variance, log_evidence, rows = 1.0, 4.0, 0.0, []
    for reading, push in zip(readings, pushes, strict=True):
        mean, variance = predicted = 0.9 * mean + push, 0.81 * variance + 0.49
        if reading is not None:
            log_evidence += stats.norm.logpdf(reading, mean, (variance + 1.44) ** 0.5)
            gain = variance / (variance + 1.44)
            mean, variance = mean + gain * (reading - mean), (1 - gain) * variance
        rows.append((mean, variance, *predicted))
    means, variances, ahead, ahead_variances = np.array(rows).T
    smoothed = means.copy()
    for step in reversed(range(len(means) - 1)):
        smoothed[step] += 0.9 * variances[step] / ahead_variances[step + 1] * (smoothed[step + 1] - ahead[step + 1])
    return means, variances, smoothed, log_evidence


@pytest.mark.parametrize(
    ("scheme", "tolerance"),
    [
        (graphs.Grid(), 1e-8),
        (graphs.Grid(1200), 1e-8),
        *(
            (graphs.Particles(200_000, kind, threshold), 0.03)
            for kind, threshold in (("systematic", 0.5), ("stratified", 1), ("multinomial", 1))
        ),
    ],
)
def test_both_engines_agree_with_a_kalman_filter(scheme, tolerance):
    means, variances, smoothed, log_evidence = kalman(*READINGS.values())
    posterior = graphs.infer(DRIFT, READINGS, scheme)
    close(posterior["x"].mean, means, tolerance)
    close(posterior["x"].variance, variances, tolerance)
    close(posterior.log_evidence, log_evidence, tolerance)
    close(posterior["x"].quantile(0.9), stats.norm.ppf(0.9, means, variances**0.5), max(tolerance, 1e-3))
    close(posterior["x"].above(2.0), stats.norm.sf(2, means, variances**0.5), max(tolerance, 1e-4))
    close(graphs.infer(DRIFT, READINGS, scheme, filtered=False)["x"].mean, smoothed, tolerance)
    assert posterior.warnings == []


def test_an_outlier_collapses_the_particles_and_the_grid_follows_it():
    evidence = {"y": [0.0, 30.0]}
    sampled, exact = graphs.infer(DRIFT, evidence, "particles"), graphs.infer(DRIFT, evidence, cells=1200)
    assert sampled.collapsed
    assert "collapsed" in sampled.warnings[0]
    close(exact["x"].mean, kalman(evidence["y"], [0, 0])[0], 1e-6)
    assert exact.edge_mass < 1e-9


def test_a_filter_does_not_depend_on_the_cases_after_it():
    table = pd.DataFrame({"y[0]": [0.5, 1.0, 2.0], "y[1]": [1.0, np.nan, 0.0]})
    few, many = (graphs.infer(DRIFT, own, "particles", seed=4) for own in (table[:2], table))
    close(few["x"].mean, many["x"].mean[:4], 0)
    close(many.log_evidence, graphs.infer(DRIFT, table).log_evidence, 0.15)


def test_stochastic_volatility_agrees_with_the_particles_library():
    peer = json.loads(Path(__file__).with_name("stochastic_volatility.json").read_text())
    mu, rho, sigma = peer["mu"], peer["rho"], peer["sigma"]

    def step(p, previous):
        x = numpyro.sample("x", dist.Normal(mu + rho * (previous.x - mu), sigma))
        numpyro.sample("y", dist.Normal(0, jnp.exp(x / 2)))

    model = StateSpace(lambda p: numpyro.sample("x", dist.Normal(mu, sigma / (1 - rho**2) ** 0.5)), step, ["y"])
    runs = graphs.infer(model, {"y": np.tile(peer["observations"], (30, 1))}, "particles", particles=5000).log_evidence
    close(runs.mean(), peer["log_evidence"], 4 * np.hypot(runs.sem(), peer["standard_error"]))
    close(
        graphs.infer(model, {"y": peer["observations"]}).log_evidence, peer["log_evidence"], 4 * peer["standard_error"]
    )


def test_a_discrete_program_agrees_with_the_same_network():
    def step(p, previous):
        sky = numpyro.sample("sky", dist.Categorical(jnp.array([[0.7, 0.3], [0.2, 0.8]])[previous.sky]))
        numpyro.sample("umbrella", dist.Bernoulli(jnp.array([0.1, 0.75])[sky]))

    model = StateSpace(lambda p: numpyro.sample("sky", dist.Categorical(jnp.array([0.6, 0.4]))), step, ["umbrella"])
    expected = graphs.infer(weather(), {"umbrella": [None, "yes", "no", "no"]}, filtered=True)
    close(graphs.infer(model, {"umbrella": [0, 1, 1]})["sky"], expected["sky"][1:])
    with pytest.raises(ModelError, match=r"step 1.*impossible"):
        graphs.infer(model, {"umbrella": [0, 2]})


def test_a_vector_state_beside_a_discrete_one():
    def start(p):
        numpyro.sample("calm", dist.Bernoulli(0.5))
        numpyro.sample("place", dist.Normal(jnp.zeros(2), 1).to_event())

    def step(p, previous):
        calm = numpyro.sample("calm", dist.Bernoulli(jnp.where(previous.calm, 0.8, 0.3)))
        place = numpyro.sample("place", dist.Normal(0.5 * previous.place + calm, 1).to_event())
        numpyro.sample("seen", dist.Normal(place, 1))

    model, evidence = StateSpace(start, step, ["seen"]), {"seen": [[1.0, 2.0], [None, -1.0]]}
    exact, sampled = (
        graphs.infer(model, evidence, cells=36),
        graphs.infer(model, evidence, "particles", particles=200_000),
    )
    close(sampled["calm"], exact["calm"], 0.01)
    close(sampled["place"].mean, exact["place"].mean, 0.02)
    assert exact["place"].mean.index.names == ["step", "component"]


def test_without_a_grid_compare_names_its_reference():
    def step(p, previous):
        x = numpyro.deterministic("x", previous.x + numpyro.sample("noise", dist.Laplace(0, 1)))
        numpyro.sample("y", dist.Normal(x, 1))

    model = StateSpace(lambda p: numpyro.sample("x", dist.Normal(0, 1)), step, ["y"])
    with pytest.raises(ModelError, match=r"'exact' does not suit this model. These do: particles"):
        graphs.infer(model, {"y": [1.0]})
    assert graphs.compare(model, {"y": [1.0, 2.0]}).reference == "particles with 100,000 particles"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda p, previous: numpyro.sample("y", dist.Normal(previous.x, 1)), "'x' is part of the state"),
        (lambda p, previous: previous.z, "Unknown site 'z'"),
        (lambda p, previous: 1 / 0, "ZeroDivisionError"),
        (
            lambda p, previous: [numpyro.sample(n, dist.Normal(1.0 if previous.x > 0 else 0.0, 1)) for n in "xy"],
            "jnp.where",
        ),
    ],
)
def test_a_faulty_program_is_refused_when_declared(step, message):
    with pytest.raises(ModelError, match=message):
        StateSpace(lambda p: numpyro.sample("x", dist.Normal(0, 1)), step, ["y"])


def test_program_edits():
    wider = DRIFT.variant(lambda model: model.replace("y", lambda p, now: dist.Normal(now.x, 1e4)))
    close(graphs.infer(wider, {"y": [50.0]})["x"].mean, [0.9], 1e-4)
    swapped = DRIFT.variant(
        lambda model: [model.observe("z", lambda p, now: dist.Normal(now.x, 1.2)), model.remove("y")]
    )
    close(graphs.infer(swapped, {"z": [2.0]}).log_evidence, kalman([2.0], [0])[3], 1e-8)


def coin(flips=None):
    bias = numpyro.sample("bias", dist.Beta(2.0, 3.0))
    with numpyro.plate("throws", 10):
        numpyro.sample("heads", dist.Bernoulli(bias), obs=flips)


@pytest.mark.parametrize(("method", "tolerance"), [("exact", 1e-4), ("importance", 0.01), ("nuts", 0.02)])
def test_a_static_program_agrees_with_its_conjugate_posterior(method, tolerance):
    flips, truth = [1] * 7 + [0] * 3, stats.beta(9, 6)
    posterior = graphs.infer(coin, {"heads" if method == "exact" else "flips": flips}, method)
    close(
        [posterior["bias"].mean, posterior["bias"].sd, posterior["bias"].quantile(0.1)],
        [truth.mean(), truth.std(), truth.ppf(0.1)],
        tolerance,
    )
    if method == "nuts":
        assert posterior.converged
    else:
        close(posterior.log_evidence, stats.betabinom.logpmf(7, 10, 2, 3) - np.log(120), 4 * tolerance)


def test_a_static_grid_finds_a_posterior_far_out_in_its_prior():
    def model():
        numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(0, 1)), 0.01))

    close(graphs.infer(model, {"y": 9.0})["mean"].mean, 9 / 1.0001, 1e-6)


def test_a_wide_static_program_is_compared_with_nuts_and_drawn(tmp_path):
    def model():
        with numpyro.plate("people", 5):
            numpyro.sample("y", dist.Normal(numpyro.sample("level", dist.Normal(0, 1)), 2), obs=jnp.arange(5.0))

    table = graphs.compare(model, methods=["importance"])
    assert table.reference == "nuts with 5,000 draws"
    assert table.loc["importance", "max_error"] < 0.05
    graphs.draw(model, tmp_path / "model.svg")
    assert ">people<" in (tmp_path / "model.svg").read_text()


@pytest.mark.filterwarnings("ignore")
def test_the_diagnostics_of_chains_equal_arvizs_and_see_a_frozen_one():
    import arviz

    from graphs.inference.continuous import convergence

    rng = np.random.default_rng(0)
    sound = rng.normal(size=(2, 1000))
    for chains in (sound, sound + np.array([[0], [0.4]]), sound * np.array([[1], [1e-9]])):
        close(convergence.r_hat(chains), float(arviz.rhat(chains)), 1e-6)
        assert (convergence.r_hat(chains) < convergence.LARGEST_R_HAT) == (chains is sound)
    chains = sound.cumsum(1) % 9
    close(convergence.bulk_ess(chains) / float(arviz.ess(chains)), 1, 0.1)
