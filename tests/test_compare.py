"""`zoo.compare` and `graphs.compare` on models that bring no example."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from support import close

import graphs
import zoo
from graphs import ModelError


def explaining_away():
    net = graphs.Network(noise=graphs.Parameter(0.1, (0.01, 0.5)))
    net.chance("one", [0, 1], [0.7, 0.3])
    net.chance("other", [0, 1], [0.6, 0.4])

    def table(p):
        same = [1 - p.noise, p.noise]
        return [[same, same[::-1]], [same[::-1], same]]

    net.chance("differ", [0, 1], table, parents=["one", "other"], observed=True)
    return net


def test_a_graph_with_no_example_gets_evidence_of_its_own():
    def step(p, previous):
        numpyro.sample("y", dist.Laplace(numpyro.sample("x", dist.Normal(previous.x))))

    def program():
        numpyro.sample("y", dist.Normal(numpyro.sample("x", dist.Normal())))

    series = graphs.StateSpace(lambda p: numpyro.sample("x", dist.Normal()), step, ["y"])
    for model, method in ((explaining_away(), "mean-field"), (series, "gaussian"), (program, "importance")):
        table = graphs.compare(model, methods=method)
        assert table.loc[method, "max_error"] > 1e-3
        assert "came from the model itself" in table.notes[0]
    assert "only those of the prior" in graphs.compare(explaining_away(), {"differ": None}).notes[0]


def test_beliefs_and_behaviour_are_those_of_separate_runs():
    model = zoo.Model.of(zoo.Task(explaining_away(), [zoo.Choice("one")], trials=30))
    found = zoo.compare(model, "mean-field", agents=8, ranges={"noise": (0.05, 0.5)}, points=2)
    exact, approximate = (model.simulate(8, method=method) for method in ("exact", "mean-field"))
    errors = abs(exact - approximate)[["p_one_1", "p_other_1"]].max(axis=1)
    close(found.beliefs.loc["mean-field", ["max_error", "mean_error"]], [errors.max(), errors.mean()])
    changes = ((approximate["choice"] == 0) * 1 - (exact["choice"] == 0)).astype(float).groupby(exact["subject"]).mean()
    close(found.behaviour.loc["mean-field", "choice = 0"][["difference", "se"]], [changes.mean(), changes.sem()])
    along = found.ranges.loc["mean-field"].loc["belief error", "value"]
    assert along[0.05] > 0.1 > 1e-8 > along[0.5]


def test_one_command_shows_how_the_hint_rate_differs(cli):
    exact, marginal = cli("compare", "hint", "--agents", 8, "--out", "hint.svg", "--json").json
    (found,) = (row for row in marginal["behaviour"] if row["measure"] == "hint_rate")
    model = zoo.load("hint")
    tables = {method: model.simulate(8, method=method) for method in ("marginal", "exact")}
    close([found["value"], found["exact"]], [(table["choice"] == "hint").mean() for table in tables.values()])
    assert found["difference"] > 5 * found["se"]
    assert exact["max_error"] == 0 < marginal["mean_error"]


def test_beliefs_are_compared_on_the_same_choices():
    found = zoo.compare("restless", [graphs.Particles(5000)], agents=4, trials=20)
    assert found.beliefs["mean_error"].item() < 0.06
    assert zoo.compare("restless", "gaussian", agents=4, trials=20).beliefs["max_error"].item() == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "rescorla-wagner"}, "no graph to invert"),
        ({"model": "hint", "ranges": {"wim": (1, 2)}}, "Did you mean 'win'"),
        ({"model": "hint", "ranges": {"win": (3, 2)}}, "a low and a higher value"),
        ({"model": "hint", "methods": "gaussian"}, "does not suit"),
    ],
)
def test_what_cannot_be_compared_is_refused(arguments, message):
    with pytest.raises(ModelError, match=message):
        zoo.compare(**arguments)


def test_an_agent_whose_grid_is_too_coarse_is_refused():
    model = zoo.load("hallucinations")
    with pytest.raises(ModelError, match=r"cannot settle.*'gaussian'"):
        model.simulate(trials=5, method=graphs.Grid(10))
    with pytest.raises(ModelError, match="cannot settle"):
        model.log_likelihood(model.simulate(trials=5), method=graphs.Grid(10))


@pytest.mark.parametrize(
    ("name", "parameter", "values"),
    [
        ("circular", "ascending", np.linspace(0.1, 0.9, 8)),
        ("restless", "bonus", np.linspace(-2, 2, 8)),
        ("hallucinations", "prior_weight", np.geomspace(0.2, 5, 8)),
    ],
)
def test_each_example_has_a_parameter_recovered(name, parameter, values):
    model = zoo.load(name)
    model = model.fix(**{own: model.parameters.values[own] for own in model.free_parameters if own != parameter})
    table = model.simulate(**{parameter: values}).drop(columns=parameter)
    found = model.fit(table, estimate="ml", starts=2, profile=False).estimates[parameter]
    assert found.corr(found.index.to_series(), "spearman") > 0.85


def test_the_hallucinating_listener_is_near_the_exact_one():
    found = zoo.compare("hallucinations", agents=2, trials=40)
    assert found.reference == "exact"
    assert 0 < found.beliefs.loc["gaussian", "max_error"] < 0.05
