"""Laws 1, 4, 5 and 10, on every shipped model and on random agents of the other kinds."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from random_models import RandomNetwork
from support import check_simulated_is_fitted, close

import graphs
import zoo
from zoo.catalogue import VARIANTS

SHIPPED = [
    pytest.param(name, marks=[pytest.mark.slow] * (name in VARIANTS or name == "delusion")) for name in zoo.names()
]


def active_inference(rng):
    """Two controlled factors, whose moves are tied by the policies."""
    likelihood = rng.dirichlet([1, 1, 1], (2, 2)).transpose(2, 0, 1)
    transitions = [rng.dirichlet([1, 1], (2, 2)).transpose(2, 0, 1) for _ in range(2)]
    policies = np.array([[[0, 0]], [[1, 1]], [[0, 1]]])
    return graphs.from_arrays(
        A=[likelihood], a=[4 * likelihood], B=transitions, C=[rng.normal(size=3)], V=policies, alpha=1
    )


def kl_control(rng):
    net = graphs.Network()
    net.chance("kind", "a b c".split(), rng.dirichlet([2, 2, 2]), learning=graphs.Carry(0.7))  # noqa: SIM905
    net.chance("cue", [0, 1], rng.dirichlet([1, 1], 3), parents=["kind"], observed=True)
    net.decision("move", [0, 1], sees=["cue"])
    net.chance("reply", [0, 1], rng.dirichlet([1, 1], (3, 2)), parents=["kind", "move"], observed=True)
    net.utility("worth", rng.normal(size=(2, 2)), parents=["move", "reply"])
    return graphs.Agent(net, net, graphs.KLControl())


def closed_loop(rng):
    keep, push = rng.uniform(0.5, 0.9), rng.uniform(0.5, 1)

    def step(p, previous):
        level = numpyro.sample("level", dist.Normal(keep * previous.level + push * p.dose, 0.5))
        numpyro.sample("reading", dist.Normal(level, 1.0))

    def policy(p, belief):
        return jnp.stack([belief.above("level", 0.0), belief.below("level", 0.0)])

    model = graphs.StateSpace(lambda p: numpyro.sample("level", dist.Normal()), step, ["reading"], {"dose": 0})
    return graphs.ClosedLoop(model, model, "dose", [-1, 1], policy, lambda p: {"level": (-12, 12)})


def check_laws(model):
    model = model.with_values(lapse=0.25, **{"method": "exact"} if model.scheme().name == "particles" else {})
    table = model.simulate(8, trials=30)
    check_simulated_is_fitted(model, table)

    # Law 4: a record that is cut off, within a trial too, gives the same columns as far as it goes.
    fixed = model.fix(**{name: model.parameters.values[name] for name in model.free_parameters})
    blanked = table.copy()
    blanked.loc[table["trial"] > 13, [role.name for role in model.task.roles]] = None
    whole, cut = (fixed.fit(data).beliefs.query("trial <= 13") for data in (table, blanked))
    pd.testing.assert_frame_equal(whole, cut, atol=1e-9)

    # Law 10: the others do not matter, and states have their names.
    pd.testing.assert_frame_equal(model.simulate(5, trials=30), table[table["subject"] <= 5], atol=1e-9)
    assert not model.simulate(8, trials=30, seed=1).equals(table)
    close(fixed.log_likelihood(table[table["subject"] == 3]), fixed.log_likelihood(table).iloc[[2]], 1e-9)
    for role in (role for role in model.task.roles if role.codes):
        assert set(table[role.name].dropna()) <= set(role.codes)


@pytest.mark.parametrize("name", SHIPPED)
def test_laws_1_4_and_10_on_shipped_models(name):
    check_laws(zoo.load(name))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("make", [active_inference, kl_control, closed_loop])
def test_laws_1_4_and_10_on_random_agents(make, seed):
    check_laws(zoo.Model.of(make(np.random.default_rng(seed))))


@pytest.mark.parametrize("seed", range(3))
def test_law_5_an_added_node_leaves_all_else_alone(seed):
    base = RandomNetwork(seed, "recalls", steps=2).net
    nodes = list(base.blueprint.nodes.values())
    extra = graphs.Network(steps=2)
    extra.chance("aside", ["x", "y"], [0.3, 0.7], observed=True)
    nodes.insert(seed, extra.blueprint["aside"])
    variant = graphs.Network(steps=2, tilt=0.0)
    with variant.editing():
        for node in nodes:
            variant._declare(node)
    before, after = (zoo.Model.of(net).simulate(4, seed=seed) for net in (base, variant))
    pd.testing.assert_frame_equal(after[list(before)], before, atol=1e-12)
    cases = [graphs.sample(net, 50, seed=seed) for net in (base, variant)]
    pd.testing.assert_frame_equal(cases[1][list(cases[0])], cases[0])


def test_law_5_an_added_site_leaves_the_other_readings_alone():
    base = zoo.Model.of(closed_loop(np.random.default_rng(0)).world)
    variant = base.variant(lambda model: model.observe("extra", lambda p, now: dist.Normal(now.level, 1)))
    before, after = (model.simulate(3, trials=20) for model in (base, variant))
    pd.testing.assert_frame_equal(after[["true_level", "reading"]], before[["true_level", "reading"]])


def test_law_10_more_trials_leave_the_earlier_ones_alone():
    model = zoo.load("bandit")
    pd.testing.assert_frame_equal(model.simulate(trials=50)[:20], model.simulate(trials=20))
