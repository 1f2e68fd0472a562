import itertools

import numpy as np
import pytest
from scipy.stats import norm
from support import close

import graphs
import zoo


def influence_diagram(rng, second_sees):
    net = graphs.Network()
    net.chance("state", [0, 1], rng.dirichlet([1, 1]))
    net.chance("hint", [0, 1], rng.dirichlet([1, 1], 2), parents=["state"])
    net.decision("first", [0, 1], sees=["hint"])
    net.chance("result", [0, 1], rng.dirichlet([1, 1], (2, 2)), parents=["state", "first"])
    net.decision("second", [0, 1], sees=second_sees)
    net.utility("cost", rng.normal(size=2), parents=["first"])
    net.utility("gain", rng.normal(size=(2, 2, 2)) * 3, parents=["state", "first", "second"])
    return net


def value(net, first, second, sees):
    tables, total = {key: table[0, ..., 0] for key, table in net.tables.items()}, 0.0
    for state, hint, result in np.ndindex(2, 2, 2):
        known = {"hint": hint, "first": first[hint], "result": result}
        chance = tables["state"][state] * tables["hint"][state, hint] * tables["result"][state, first[hint], result]
        total += chance * (
            tables["cost"][first[hint]] + tables["gain"][state, first[hint], second[tuple(known[n] for n in sees)]]
        )
    return total


@pytest.mark.parametrize("sees", [["hint", "first", "result"], ["result"], []])
@pytest.mark.parametrize("seed", range(6))
def test_the_policy_is_the_best_of_all_policies(seed, sees):
    net, shape = influence_diagram(np.random.default_rng(seed), sees), [2] * len(sees)
    seconds = [np.reshape(own, shape) for own in itertools.product([0, 1], repeat=2 ** len(sees))]
    best = max(value(net, first, second, sees) for first in np.ndindex(2, 2) for second in seconds)
    found = graphs.decide(net)
    close(found.expected_utility, best)
    close(value(net, list(found.policy["first"]), np.reshape(np.array(found.policy["second"], int), shape), sees), best)


def test_evidence_that_follows_an_open_decision_is_refused():
    with pytest.raises(graphs.ModelError, match="result follows the decision 'first'"):
        graphs.decide(influence_diagram(np.random.default_rng(0), []), {"result": 1})


def test_a_policy_over_a_signal_has_the_closed_form_threshold():
    found, threshold, sd = graphs.decide(zoo.load("motivated", miss_cost=100)), 10 * np.log(10), 0.005**-0.5
    assert list(found.policy["accepted"]) == ["robbery", "delivery"]
    close(found.policy["accepted"].index[0].right, threshold, 0.06)
    close(found.expected_utility, -50 * norm.sf(threshold, -10, sd) - 5 * norm.cdf(threshold, 10, sd), 1e-4)


def test_a_tie_goes_to_the_named_option():
    assert graphs.decide(zoo.load("motivated"), {"evidence": 0.0}).policy == {"accepted": "delivery"}


def test_decisions_over_time():
    net = graphs.Network(steps=3)
    net.decision("act", ["save", "spend"], sees=[graphs.previous("act")])
    net.chance("purse", ["full", "empty"], np.eye(2), parents=[graphs.previous("act")], first=graphs.first([0, 1]))
    net.utility("joy", [[0, 5], [0, 1]], parents=["purse", "act"])
    close(graphs.decide(net).expected_utility, 6)
