import hashlib
import json

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from pgmpy.inference import VariableElimination
from scipy.stats import norm
from support import DATA, brute_force, close, needs_data, random_evidence, random_network, weather

import graphs
from graphs import ModelError, Network, first, previous

METHODS = ["exact", "loopy", "mean-field", "marginal", "importance"]


def either():
    net = Network()
    net.chance("lung", ["yes", "no"], [0.1, 0.9])
    net.chance("tub", ["yes", "no"], [0.1, 0.9])
    net.chance("either", ["yes", "no"], [[[1, 0], [1, 0]], [[1, 0], [0, 1]]], parents=["lung", "tub"])
    return net


def coupled(rng, steps):
    """Two chains that feed each other, under a lasting cause that also touches every step."""

    def table(*shape):
        return rng.dirichlet(np.ones(shape[-1]), shape[:-1])

    net = Network(steps=steps)
    net.chance("cause", [0, 1], table(2), once=True)
    net.chance("origin", [0, 1], table(2, 2), parents=["cause"], once=True)
    net.chance(
        "a", [0, 1], table(2, 2, 2), parents=[previous("a"), previous("b")], first=first(table(2, 2), ["origin"])
    )
    net.chance("b", [0, 1], table(2, 2, 2), parents=[previous("b"), "a"], first=first(table(2)))
    net.chance("y", [0, 1], table(2, 2, 2), parents=["b", "cause"])
    return net


@pytest.mark.parametrize("seed", range(25))
def test_exact_agrees_with_a_brute_force_joint_and_with_pgmpy(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, zeros=0.2)
    evidence, plain = random_evidence(rng, net), net.to_pgmpy()
    marginals, log_evidence = brute_force(plain, evidence)
    for model in (net, plain):
        posterior = graphs.infer(model, evidence)
        close(posterior.log_evidence, log_evidence)
        for name in net:
            close(posterior[name], marginals[name])
    for name in set(net) - set(evidence):
        close(posterior[name], VariableElimination(plain).query([name], evidence, show_progress=False).values)


@pytest.mark.parametrize("seed", range(10))
def test_loopy_is_exact_on_trees(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, 8, tree=True, zeros=0.2)
    evidence = random_evidence(rng, net)
    (marginals, log_evidence), posterior = brute_force(net.to_pgmpy(), evidence), graphs.infer(net, evidence, "loopy")
    assert posterior.converged
    close(posterior.log_evidence, log_evidence, 1e-8)
    for name in net:
        close(posterior[name], marginals[name], 1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_mean_field_bounds_the_evidence(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng)
    evidence = random_evidence(rng, net, 0.5)
    assert graphs.infer(net, evidence, "mean-field").log_evidence <= graphs.infer(net, evidence).log_evidence + 1e-10
    all_but_one = dict(list(random_evidence(rng, net, 1).items())[1:])
    close(graphs.infer(net, all_but_one, "mean-field")["n0"], graphs.infer(net, all_but_one)["n0"], 1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_importance_converges(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng)
    evidence = random_evidence(rng, net)
    exact = graphs.infer(net, evidence)
    for samples in (1000, 200_000):
        sampled = graphs.infer(net, evidence, "importance", samples=samples, seed=seed)
        assert 1 <= sampled.ess <= samples * (1 + 1e-9)
        assert max(abs(sampled[name] - exact[name]).max() for name in net) < 2.5 / sampled.ess**0.5
    close(sampled.log_evidence, exact.log_evidence, 0.03)


@pytest.mark.parametrize("method", METHODS)
def test_a_table_gives_each_row_its_own_answer(method):
    rng = np.random.default_rng(1)
    net = random_network(rng, 7)
    cases = [random_evidence(rng, net) for _ in range(60)]
    together = graphs.infer(net, pd.DataFrame(cases, index=[f"case {n}" for n in range(60)]), method)
    for number in (0, 31, 59):
        alone = graphs.infer(net, cases[number], method)
        close(together.log_evidence[f"case {number}"], alone.log_evidence)
        for name in net:
            close(together[name].loc[f"case {number}"], alone[name])


def test_wide_tables_of_cases_agree_with_single_cases():
    rng = np.random.default_rng(2)
    net = random_network(rng, 40, most_parents=4)
    cases = pd.DataFrame([random_evidence(rng, net, 0.2) for _ in range(20)] * 30)
    together = graphs.infer(net, cases)
    for row in (0, 599):
        alone = graphs.infer(net, cases.iloc[row].dropna().to_dict())
        close([together[name].iloc[row, 0] for name in net], [alone[name].iloc[0] for name in net])


def test_an_engine_that_has_not_settled_says_so():
    net = random_network(np.random.default_rng(3), 8)
    posterior = graphs.infer(net, {"n7": "s0"}, "loopy", iterations=1)
    assert posterior.converged is False
    assert posterior.warnings == ["'loopy' did not converge."]


@pytest.mark.parametrize("method", METHODS)
def test_impossible_evidence_is_refused_and_its_row_named(method):
    impossible = {"either": "yes", "lung": "no", "tub": "no"}
    with pytest.raises(ModelError, match=r"impossible.*either=yes, lung=no, tub=no"):
        graphs.infer(either(), impossible, method)
    with pytest.raises(ModelError, match="in row second is impossible"):
        graphs.infer(either(), pd.DataFrame([{"either": "yes"}, impossible], ["first", "second"]), method)


@pytest.mark.parametrize(
    ("evidence", "method", "message"),
    [
        ({"lungs": "yes"}, "exact", "Did you mean 'lung'.*Allowed: lung, tub, either"),
        ({"lung": "maybe"}, "exact", "Unknown state 'maybe' of node 'lung'.*Allowed: yes, no"),
        (pd.DataFrame({"lung": ["yes", "perhaps"]}), "exact", "'perhaps' of node 'lung' in row 1"),
        ({}, "nuts", "does not suit.*exact, loopy, mean-field, marginal, importance"),
        ({}, "lopy", "Did you mean 'loopy'"),
    ],
)
def test_unknown_names_list_what_is_allowed(evidence, method, message):
    with pytest.raises(ModelError, match=message):
        graphs.infer(either(), evidence, method)


def test_states_survive_what_pandas_does_to_them():
    net = Network()
    net.chance("flag", ["TRUE", "FALSE"], [0.3, 0.7])
    net.chance("count", ["0", "1"], [0.6, 0.4])
    net.chance("damage", ["None", "Some"], [0.9, 0.1])
    table = pd.DataFrame({"flag": [True, None], "count": [1.0, np.nan], "damage": ["None", ""]})
    close(graphs.infer(net, table).log_evidence, [np.log(0.3 * 0.4 * 0.9), 0])


@pytest.mark.parametrize(("children", "method"), [(400, "exact"), (400, "loopy"), (400, "mean-field"), (2400, "exact")])
def test_small_probabilities_do_not_underflow(children, method):
    net = Network()
    net.chance("cause", ["a", "b"], [0.5, 0.5])
    for child in range(children):
        likelihood = np.array([0.01, 0.02] if child < children / 2 else [0.02, 0.01])
        net.chance(f"c{child}", ["on", "off"], np.stack([likelihood, 1 - likelihood], 1), parents=["cause"])
    posterior = graphs.infer(net, {f"c{child}": "on" for child in range(children)}, method)
    close(posterior["cause"], [0.5, 0.5], 1e-9)
    close(posterior.log_evidence, children / 2 * np.log(0.0002), 1e-7)


def test_a_query_over_five_steps_matches_the_unrolled_network():
    net, seen = weather(), ["yes", "yes", None, "no", "yes"]
    oracle = VariableElimination(net.to_pgmpy(5))
    smoothed, filtered = (graphs.infer(net, {"umbrella": seen}, filtered=flag)["sky"] for flag in (False, True))
    for step in range(5):
        for found, until in ((smoothed, 5), (filtered, step + 1)):
            given = {f"umbrella[{t}]": state for t, state in enumerate(seen[:until]) if state}
            close(found.loc[step], oracle.query([f"sky[{step}]"], given, show_progress=False).values)


@pytest.mark.parametrize("seed", range(4))
def test_coupled_chains_agree_with_a_brute_force_joint(seed):
    rng = np.random.default_rng(seed)
    net, seen = coupled(rng, 3), {f"y[{step}]": int(rng.integers(2)) for step in range(3)} | {"a[1]": 0}
    marginals, log_evidence = brute_force(net.to_pgmpy(), seen)
    for method, settings, tolerance in (
        ("exact", {}, 1e-10),
        ("particles", {"particles": 200_000, "threshold": 1}, 0.02),
    ):
        posterior = graphs.infer(net, seen, method, **settings)
        close(posterior.log_evidence, log_evidence, tolerance)
        for name, expected in marginals.items():
            close(posterior[name], expected, tolerance, name)
        early = brute_force(net.to_pgmpy(2), {name: state for name, state in seen.items() if "2" not in name})[0]
        filtered = graphs.infer(net, seen, method, filtered=True, **settings)
        close(filtered["origin"].loc[1], early["origin"], tolerance)
        close(filtered["b"].loc[1], early["b[1]"], tolerance)


def test_ten_thousand_steps_match_the_forward_algorithm():
    seen = np.random.default_rng(0).integers(2, size=10_000)
    moves, senses = np.array([[0.7, 0.3], [0.2, 0.8]]), np.array([[0.9, 0.1], [0.25, 0.75]])
    prior, log_evidence = np.array([0.6, 0.4]), 0.0
    for outcome in seen:
        joint = prior * senses[:, outcome]
        log_evidence, prior = log_evidence + np.log(joint.sum()), joint / joint.sum() @ moves
    posterior = graphs.infer(weather(), {"umbrella": np.array(["yes", "no"])[seen]})
    close(posterior.log_evidence, log_evidence, 1e-7)
    close(posterior["sky"].iloc[-1], joint / joint.sum())


def test_a_lasting_cause_comes_back_from_far_below_underflow():
    net = Network(steps=300)
    net.chance("cause", ["a", "b"], [0.5, 0.5], once=True)
    net.chance("sign", ["a", "b"], [[0.999, 0.001], [0.001, 0.999]], parents=["cause"])
    close(graphs.infer(net, {"sign": ["a"] * 150 + ["b"] * 150})["cause"], [0.5, 0.5], 1e-9)


def test_signals_over_time_and_their_mixtures():
    net = weather()
    net.input("gain", 1.0)
    net.signal("damp", lambda p: dist.Normal(p.gain * jnp.array([2.0, 0.0]), 1.0), parents=["sky", "gain"])
    posterior = graphs.infer(net, {"damp": [1.5, None], "gain": [1, 3]})
    joint = np.array([0.6, 0.4]) * norm.pdf(1.5, [2, 0])
    later = joint / joint.sum() @ np.array([[0.7, 0.3], [0.2, 0.8]])
    close(posterior.log_evidence, np.log(joint.sum()))
    close(posterior["damp"].mean, [1.5, later @ [6, 0]])
    close(posterior["damp[1]"].above(1.0), later @ norm.sf(1, [6, 0]))
    close(later @ norm.cdf(posterior["damp[1]"].quantile(0.3), [6, 0]), 0.3)


def test_a_grid_too_wide_for_memory_is_refused_with_advice():
    net = Network()
    for row, column in np.ndindex(32, 32):
        parents = [f"{r},{c}" for r, c in ((row - 1, column), (row, column - 1)) if min(r, c) >= 0]
        net.chance(f"{row},{column}", [0, 1], np.full([2] * (len(parents) + 1), 0.5), parents=parents)
    with pytest.raises(ModelError, match=r"would need .* GiB.*'loopy' or 'importance'"):
        graphs.infer(net)
    close(graphs.infer(net, method="loopy")["31,31"], [0.5, 0.5])


def test_compare_measures_against_exact():
    net, evidence = either(), {"either": "yes"}
    table = graphs.compare(net, evidence)
    exact, rough = (graphs.infer(net, evidence, method) for method in ("exact", "marginal"))
    assert list(table.index) == METHODS
    assert table.loc["exact", "max_error"] == 0
    assert (table["seconds"] > 0).all()
    close(table.by_node.loc[("marginal", "lung"), "max_error"], abs(exact["lung"] - rough["lung"]).max())
    close(
        table.loc["marginal", "mean_kl"],
        np.mean([(exact[n] * np.log(exact[n] / rough[n])).sum() for n in ("lung", "tub")]),
    )


def test_samples_follow_the_network():
    drawn = graphs.sample(weather(2), 20_000, do={"sky[0]": "sun"})
    close((drawn["umbrella[1]"] == "yes").mean(), 0.2 * 0.9 + 0.8 * 0.25, 0.015)


@needs_data
@pytest.mark.parametrize("name", ["asia", "sachs", "alarm", "insurance", "hailfinder", "win95pts", "hepar2", "water"])
def test_public_networks_match_their_reference(name):
    reference = json.loads((DATA / "nets/reference.json").read_text())["networks"][name]
    path = DATA / f"nets/bif/{name}.bif"
    assert hashlib.sha256(path.read_bytes()).hexdigest() == reference["sha256"]
    net = graphs.read(path)
    for case in reference["cases"]:
        posterior = graphs.infer(net, case["evidence"])
        close(posterior.log_evidence, case["pgmpy"]["log_evidence"], 1e-6)
        for node, expected in case["pgmpy"]["marginals"].items():
            close(posterior[node][list(expected)], list(expected.values()), 1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_dropping_impossible_states_changes_no_answer(seed, monkeypatch):
    monkeypatch.setattr("graphs.inference.discrete.sum_product.WIDE", 0)
    rng = np.random.default_rng(seed)
    net = random_network(rng, nodes=7, zeros=0.3)
    evidence = random_evidence(rng, net)
    posterior, (marginals, log_evidence) = graphs.infer(net, evidence), brute_force(net.to_pgmpy(), evidence)
    close(posterior.log_evidence, log_evidence)
    for name, expected in marginals.items():
        close(posterior[name], expected)
