import copy
import pickle

import cloudpickle
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from support import close, random_network, weather

import graphs
from graphs import ModelError, Network, Parameter, first, previous


def doorbell():
    net = Network("doorbell", hostile=Parameter(0.5, bounds=(0, 1)))
    net.chance("worldview", ["hostile", "benevolent"], table=lambda p: [p.hostile, 1 - p.hostile])
    net.chance(
        "caller", ["robber", "courier"], parents=["worldview"], table={"benevolent": [0.1, 0.9], "hostile": [0.9, 0.1]}
    )
    net.signal("look", parents=["caller"], dist=lambda p: dist.Normal(jnp.array([-10, 10]), 14.1))
    net.decision("accept", ["robber", "courier"], sees=["look"])
    net.utility("outcome", parents=["caller", "accept"], table=[[0, -100], [-10, 0]])
    return net


def test_a_network_is_a_pgmpy_network_at_its_present_values():
    net = doorbell().with_values(hostile=0.8)
    assert isinstance(net, DiscreteBayesianNetwork)
    assert net.check_model()
    close(VariableElimination(net).query(["caller"]).values, [0.74, 0.26])
    assert set(net.structure()) == {"worldview", "caller", "look", "accept", "outcome"}


@pytest.mark.parametrize("duplicate", [Network.copy, copy.deepcopy, lambda net: pickle.loads(cloudpickle.dumps(net))])
def test_copies_keep_the_declaration(duplicate):
    net = doorbell()
    twin = duplicate(net).with_values(hostile=1.0)
    assert graphs.decide(twin, {"look": 30.0}).policy == {"accept": "robber"}
    assert graphs.decide(net, {"look": 30.0}).policy == {"accept": "courier"}


def test_edits_through_pgmpy_reach_our_engines():
    net = doorbell()
    net.add_cpds(TabularCPD("worldview", 2, [[1], [0]], state_names={"worldview": ["hostile", "benevolent"]}))
    close(graphs.infer(net)["caller"], [0.9, 0.1])
    net.add_edge("caller", "dog")
    with pytest.raises(ModelError, match="'dog' has no table"):
        graphs.infer(net)
    net.add_cpds(
        TabularCPD(
            "dog", 2, [[1, 0], [0, 1]], ["caller"], [2], {"dog": ["barks", "quiet"], "caller": ["courier", "robber"]}
        )
    )
    close(graphs.infer(net)["dog"], [0.1, 0.9])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"table": [0.5, 0.509]}, "sum to 1.009"),
        ({"table": [np.nan, 1]}, "NaN"),
        ({"table": [1.5, -0.5]}, "negative"),
        ({"table": [[1, 0], [1]], "parents": ["caller"]}, "uneven"),
        ({"table": [[1, 0], [0.5, 0.6]], "parents": ["caller"]}, "at caller = courier sum to 1.1"),
        ({"table": {"robber": [1, 0]}, "parents": ["caller"]}, "no entry for caller = courier"),
        ({"table": {"robbre": [1, 0]}, "parents": ["caller"]}, "Did you mean 'robber'"),
        ({"table": np.eye(2), "parents": ["calller"]}, "Did you mean 'caller'"),
        ({"table": np.eye(2), "parents": ["new"]}, "cycle"),
        ({"table": np.eye(2), "parents": ["look"]}, "is a signal"),
        ({"table": np.eye(2), "parents": [previous("new")]}, "first="),
        ({"table": lambda p: [p.hostil, 0.5]}, "Unknown parameter 'hostil'"),
        ({"table": [1, 0], "learning": graphs.Counts(scale=-1)}, "scale"),
        ({}, "needs either a table"),
    ],
)
def test_a_faulty_node_is_named_and_not_kept(arguments, message):
    net = doorbell()
    with pytest.raises(ModelError, match=f"Node 'new'.*{message}"):
        net.chance("new", ["yes", "no"], **arguments)
    assert "new" not in net.blueprint.nodes


def test_a_wrong_shape_among_thirty_nodes_gives_both_shapes():
    net = random_network(np.random.default_rng(0), 29)
    a, b = (len(net.states[name]) for name in ("n3", "n7"))
    with pytest.raises(ModelError, match=rf"'odd'.*\({a}, {b}, 2\) \(n3: {a} × n7: {b} × odd: 2\).*has shape \(5, 2\)"):
        net.chance("odd", ["x", "y"], np.full((5, 2), 0.5), parents=["n3", "n7"])


def test_nearly_normalised_tables_are_renormalised():
    net = Network()
    net.chance("third", ["a", "b", "c"], [0.333333] * 3)
    close(net.get_cpds("third").values, [1 / 3] * 3, 1e-15)


@pytest.mark.parametrize("value", [1.1, np.nan, "much", [0.1, 0.2]])
def test_parameter_values_are_checked(value):
    with pytest.raises(ModelError, match="hostile"):
        doorbell().with_values(hostile=value)


def test_a_previous_parent_may_be_declared_later():
    net = Network(steps=2)
    net.chance("a", [0, 1], np.eye(2), parents=[previous("b")], first=first([1, 0]))
    with pytest.raises(ModelError, match="Unknown parent 'b'"):
        graphs.infer(net)
    net.chance("b", [0, 1], [[0.2, 0.8], [1, 0]], parents=["a"])
    close(graphs.infer(net)["a[1]"], [0.2, 0.8])


def test_a_variant_leaves_its_base_alone_and_is_checked_as_a_whole():
    def third_caller(net):
        net.add_state("caller", "friend", table=[[0.8, 0.1, 0.1], [0.1, 0.4, 0.5]])
        net.replace("look", dist=lambda p: dist.Normal(jnp.array([-10, 10, 0]), 14.1))
        net.replace("outcome", table=[[0, -100], [-10, 0], [-50, 0]])

    base = doorbell()
    close(graphs.infer(base.variant(third_caller))["caller"], [0.45, 0.25, 0.3])
    close(graphs.infer(base)["caller"], [0.5, 0.5])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda net: net.connect("worldview", "outcome"), r"'outcome'.*must have shape \(2, 2, 2\)"),
        (lambda net: net.remove_state("caller", "robber"), r"'caller'.*must have shape \(2, 1\)"),
        (lambda net: net.connect("caller", "worldview", table=np.eye(2)), "cycle: worldview → caller → worldview"),
        (lambda net: net.disconnect("look", "caller"), "Unknown parent 'look'"),
    ],
)
def test_an_unfit_edit_is_refused_and_undone(edit, message):
    net = doorbell()
    with pytest.raises(ModelError, match=message):
        edit(net)
    close(graphs.infer(net)["caller"], [0.5, 0.5])


def test_removing_fixing_and_tying():
    def edit(net):
        net.remove("worldview")
        net.parameter(gloom=Parameter(0.2, (0, 0.5), free=True))
        net.replace("caller", table=lambda p: [p.hostile, 1 - p.hostile])
        net.tie("hostile", lambda p: 2 * p.gloom)
        net.fix(gloom=0.1)

    variant = doorbell().variant(edit)
    close(graphs.infer(variant)["caller"], [0.2, 0.8])
    assert not variant.parameters["gloom"].free
    with pytest.raises(ModelError, match="tied"):
        variant.with_values(hostile=0.3)


def test_an_intervention_says_nothing_about_causes():
    net = doorbell()
    close(graphs.infer(net.do({"caller": "robber"}))["worldview"], [0.5, 0.5])
    close(graphs.infer(net.do({"caller": "robber"}))["look"].mean, -10)
    close(graphs.infer(net, {"caller": "robber"})["worldview"], [0.9, 0.1])


@pytest.mark.parametrize("seed", range(5))
def test_independence_and_blankets_agree_with_pgmpy(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, 8)
    plain = net.to_pgmpy()
    for _ in range(10):
        a, b, *given = map(str, rng.choice(list(net), 4, replace=False))
        assert graphs.independent(net, a, b, given) != plain.is_dconnected(a, b, given)
        assert set(graphs.markov_blanket(net, a)) == set(plain.get_markov_blanket(a))


def test_independence_across_time():
    assert graphs.independent(weather(3), "sky[0]", "umbrella[2]", "sky[1]")
    assert not graphs.independent(weather(3), "sky[0]", "umbrella[2]", "umbrella[1]")
