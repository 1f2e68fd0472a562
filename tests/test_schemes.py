"""Schemes of a user's, circular inference and soft evidence, on graphs and in agents of every kind."""

from dataclasses import dataclass
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import brute_force, close, random_evidence, random_network, weather

import graphs
import zoo
from graphs import ModelError, Parameter


@dataclass(frozen=True)
class Tempered(graphs.Scheme):
    name = "tempered"
    weight: graphs.Setting = Parameter(0.5, (0.05, 3), free=True)  # noqa: RUF009

    def infer(self, factors):
        return graphs.Exact().infer(
            [own._replace(values=own.values**self.weight) if own.kind == "likelihood" else own for own in factors]
        )


def giving(result):
    return type("Mine", (graphs.Scheme,), {"name": "mine", "infer": lambda self, factors: result(factors)})


def guessing():
    net = graphs.Network()
    net.chance("jar", ["a", "b"], [0.6, 0.4])
    net.chance("bead", ["a", "b"], [[0.8, 0.2], [0.2, 0.8]], parents=["jar"], observed=True)
    return net


@pytest.mark.parametrize("seed", range(4))
def test_a_scheme_that_passes_its_factors_on_is_exact(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, zeros=0.2)
    evidence = random_evidence(rng, net)
    (marginals, log_evidence), posterior = (
        brute_force(net.to_pgmpy(), evidence),
        graphs.infer(net, evidence, Tempered(1.0)),
    )
    for name, expected in marginals.items():
        close(posterior[name], expected)
    close(posterior.log_evidence, log_evidence)


def test_a_setting_is_a_value_a_function_or_a_parameter():
    net = guessing().variant(lambda net: net.parameter(trust=2.0))
    cases = pd.DataFrame({"bead": ["a", None]})
    for scheme, weight in ((Tempered, 0.5), (Tempered(3.0), 3), (Tempered(lambda p: p.trust), 2)):
        close(graphs.infer(net, cases, scheme)["jar"]["a"], [expit(np.log(1.5) + weight * np.log(4)), 0.6])
    assert list(graphs.compare(net, cases, [Tempered, Tempered(3.0)]).index) == ["tempered", "tempered(weight=3.0)"]


def test_a_model_gains_and_loses_its_schemes_parameters():
    base = zoo.Model.of(zoo.Task(guessing(), [zoo.Choice("jar")], trials=400)).fix(choice_precision=1.0)
    model, weights = base.with_values(method=Tempered), np.geomspace(0.2, 2, 12)
    assert model.free_parameters == ["weight"]
    assert model.with_values(weight=2, method="tempered").with_values(method="exact").free_parameters == []
    table = base.simulate(method=Tempered, weight=weights)
    close(table["p_jar_a"], expit(np.log(1.5) + table["weight"] * np.log(4) * np.where(table["bead"] == "a", 1, -1)))
    found = base.fit(table.drop(columns="weight"), method=Tempered, estimate="ml", starts=2).estimates
    assert np.corrcoef(found["weight"], weights)[0, 1] > 0.95


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("hint", Tempered(1.0)),
        ("trust", Tempered(1.0)),
        ("trust", "loopy"),
        ("beads", "loopy"),
        ("bandit", Tempered(1.0)),
    ],
)
def test_every_kind_of_agent_under_a_scheme_that_is_exact_there_is_the_exact_agent(name, method):
    model, trials = zoo.load(name), 10 if name == "beads" else 3
    exact, other = (model.simulate(3, trials=trials, method=own) for own in ("exact", method))
    pd.testing.assert_frame_equal(other[list(exact)], exact, atol=1e-8)


def test_an_agent_plans_on_its_samples():
    model = zoo.load("beads")
    exact, weak = (model.simulate(4, trials=1, method=own) for own in ("exact", graphs.Importance(20_000)))
    close(weak["utility_act_red"], exact["utility_act_red"], 0.3)
    assert weak["p_jar_red"].nunique() == 4, "each agent has samples of its own"


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        (giving(lambda factors: None), "must give a graphs.Solution"),
        (giving(lambda factors: {}), r"no marginal for the variable \('jar', 0\)"),
        (giving(lambda factors: {("jar", 0): jnp.ones(3)}), "shape"),
        (giving(lambda factors: {("jar", 0): jnp.array([-1.0, 2])}), "negative"),
        (giving(lambda factors: {("jar", 0): np.log(factors[0].values)}), "jax.numpy"),
        (type("Nameless", (graphs.Scheme,), {}), "needs a name"),
        (type("Taken", (graphs.Scheme,), {"name": "exact"}), "needs a name"),
        (type("Empty", (graphs.Scheme,), {"name": "empty"}), "no method `infer`"),
        (graphs.Grid(), "does not suit"),
    ],
)
def test_a_faulty_scheme_is_refused(scheme, message):
    with pytest.raises(ModelError, match=message):
        graphs.infer(guessing(), {"bead": "a"}, scheme)


def test_marginals_alone_give_no_evidence_and_so_no_active_inference():
    scheme = giving(lambda factors: graphs.Exact().infer(factors).marginals)
    assert graphs.infer(guessing(), {"bead": "a"}, scheme).log_evidence is None
    with pytest.raises(ModelError, match="scores policies by their log evidence"):
        zoo.load("hint").simulate(trials=1, method=scheme)


def test_a_scheme_in_a_models_file_goes_by_its_name(cli):
    source = Path(__file__).read_text()
    declared = (
        source[source.index("from dataclasses") : source.index("from pathlib")]
        + "import graphs, zoo\nfrom graphs import Parameter\n"
    )
    declared += (
        source[source.index("@dataclass") : source.index("def giving")]
        + source[source.index("def guessing") : source.index("@pytest")]
    )
    Path("mine.py").write_text(declared + "model = zoo.Task(guessing(), [zoo.Choice('jar')])\n")
    found = cli(
        "infer", "mine.py", "--evidence", "bead=a", "--method", "tempered", "--option", "weight=1", "--json"
    ).json
    close(found["posterior"]["jar"]["a"], 6 / 7)
    assert [own["method"] for own in cli("compare", "mine.py", "--json").json] == ["exact", "tempered"]
    cli("simulate", "mine.py", "--method", "tempered", "--set", "weight=2", "--agents", 2, "--out", "data.csv")
    cli("fit", "mine.py:method=tempered", "data.csv", "--fix", "choice_precision=1", "--out", "fit")
    close(zoo.repeat_fit("fit").estimates["weight"], zoo.read_fit("fit").estimates["weight"], 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_circular_at_strength_0_is_loopy(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng)
    evidence = random_evidence(rng, net)
    loopy, circular = (
        graphs.infer(net, evidence, "loopy"),
        graphs.infer(net, evidence, "circular", ascending=0, descending=0),
    )
    close(circular.to_frame()["value"], loopy.to_frame()["value"], 1e-12)


@pytest.mark.parametrize(("ascending", "descending"), [(0.7, 0), (0, 0.7), (0.4, 0.9)])
def test_circular_is_the_recursion_in_log_odds(ascending, descending):
    def passed(odds, coupling=0.9):
        return np.log((coupling * np.exp(odds) + 1 - coupling) / ((1 - coupling) * np.exp(odds) + coupling))

    up, down, prior, senses = np.zeros(2), np.zeros(2), np.log(0.3 / 0.7), np.log(0.45 / 0.2)
    for _ in range(2000):
        odds = np.r_[prior, down] + np.r_[up, senses]
        up, down = passed(odds[1:] - (1 - descending) * down), passed(odds[:-1] - (1 - ascending) * up)
    evidence = {"left": "green", "expected": 0.3}
    posterior = graphs.infer(zoo.load("circular"), evidence, "circular", ascending=ascending, descending=descending)
    close([posterior[name]["yes"] for name in ("forest", "tree", "leaf")], expit(odds), 1e-7)


def test_select_tells_circular_people_from_exact_ones():
    circular = zoo.load("circular")
    rivals = {"circular": circular, "exact": circular.with_values(method="exact")}
    for name, model in rivals.items():
        table = zoo.select(model.simulate(6, trials=40), rivals, starts=2).table
        assert table.index[0] == name
        assert table["behind"].iloc[1] < -3


@pytest.mark.parametrize(
    ("method", "tolerance"),
    [("exact", 1e-12), ("loopy", 1e-8), (Tempered(1.0), 1e-12), (graphs.Importance(200_000), 0.02)],
)
def test_soft_evidence_is_an_observed_child(method, tolerance):
    rng = np.random.default_rng(0)
    net = random_network(rng, tree=True)
    soft = {
        name: dict(zip(net.states[name], rng.uniform(0, 1, len(net.states[name])), strict=True))
        for name in ("n0", "n5")
    }
    wider = net.copy()
    for name, own in soft.items():
        wider.chance(f"of_{name}", [1, 0], [[value, 1 - value] for value in own.values()], parents=[name])
    marginals, log_evidence = brute_force(wider.to_pgmpy(), {"of_n0": 1, "of_n5": 1, "n3": "s1"})
    posterior = graphs.infer(net, soft | {"n3": "s1"}, method)
    for name in posterior:
        close(posterior[name], marginals[name], tolerance)
    close(posterior.log_evidence, log_evidence, tolerance)


@pytest.mark.parametrize("method", ["exact", "mean-field"])
def test_soft_evidence_in_tables_series_and_text(method):
    cases = pd.DataFrame({"jar": [{"a": 2, "b": 6}, "a:1|b:3", "b", None]})
    posterior = graphs.infer(guessing(), cases, method)
    close(posterior["jar"]["a"], [1 / 3, 1 / 3, 0, 0.6])
    close(posterior.log_evidence, np.log([3.6, 1.8, 0.4, 1]))
    soft, hard = (graphs.infer(weather(), {"umbrella": [own, "no"]}, method) for own in ({"yes": 1, "no": 0}, "yes"))
    close(soft["sky"], hard["sky"])


def test_soft_evidence_reaches_a_decision_and_is_checked():
    net = guessing()
    net.decision("say", ["a", "b"])
    net.utility("right", np.eye(2), parents=["jar", "say"])
    close(graphs.decide(net, {"bead": {"a": 0.0, "b": 0.5}}).utilities["say"], [3 / 11, 8 / 11])
    for evidence in ({"jar": {"a": 1}}, {"jar": {"a": -1, "b": 1}}, {"jar": {"a": 0, "b": 0}}):
        with pytest.raises(ModelError, match="needs a likelihood for each of a, b"):
            graphs.infer(net, evidence)
