"""Laws 1 to 4 and 8, on random small decision networks."""

import functools

import numpy as np
import pytest
from random_models import RandomNetwork
from scipy.special import softmax
from support import check_simulated_is_fitted, close

import graphs
import zoo

MEMORIES = ("recalls", "forgets", "mixed")
SIMULATED = [(seed, memory) for memory in MEMORIES for seed in range(4)]
each_network = pytest.mark.parametrize(("seed", "memory"), SIMULATED)
LAPSE, PRECISION, AGENTS = 0.2, 1.5, 16


@functools.cache
def simulated(seed, memory):
    oracle = RandomNetwork(seed, memory)
    model = zoo.Model.of(oracle.net).with_values(lapse=LAPSE, choice_precision=PRECISION)
    return oracle, model, model.simulate(AGENTS, seed=seed)


@pytest.mark.parametrize("memory", MEMORIES)
def test_law_8_decide_finds_the_best_of_all_policies(memory):
    for seed in range(40):
        oracle = RandomNetwork(seed, memory)
        best = oracle.backward_induction() if memory == "recalls" else oracle.best_of_all_policies()
        decided = graphs.decide(oracle.net)
        close(decided.expected_utility, oracle.earned(best), name=f"seed {seed}")
        close(oracle.earned(oracle.as_arrays(decided)), oracle.earned(best), name=f"seed {seed}")


@each_network
def test_law_1_what_is_simulated_is_what_is_fitted(seed, memory):
    _, model, table = simulated(seed, memory)
    check_simulated_is_fitted(model, table)


@each_network
def test_law_2_a_run_follows_its_world_and_its_choices(seed, memory):
    oracle, _, table = simulated(seed, memory)
    states = oracle.states(table)
    assert (oracle.chance[tuple(states.values())] > 0).all()
    for place, variable in enumerate(oracle.variables):
        if variable not in oracle.knows:
            so_far = oracle.variables[: place + 1]
            weights = oracle.summed(oracle.chance, so_far)[tuple(states[earlier] for earlier in so_far[:-1])]
            chance = np.broadcast_to(weights[..., 1] / weights.sum(-1), states[variable].shape)
            assert abs((states[variable] - chance).sum()) <= 4.5 * np.sqrt((chance * (1 - chance)).sum())


@each_network
def test_law_2_a_greedy_agent_earns_what_decide_promises(seed, memory):
    oracle, model, _ = simulated(seed, memory)
    greedy = model.variant(lambda net: net.parameter(choice_precision=1e9)).simulate(AGENTS, lapse=0, seed=seed)
    earned = np.broadcast_to(oracle.utility, oracle.chance.shape)[tuple(oracle.states(greedy).values())]
    close(earned.mean(), graphs.decide(model).expected_utility, 4.5 * earned.std() / len(earned) ** 0.5 + 1e-9)


@each_network
def test_law_3_a_decision_knows_what_it_sees_and_values_later_ones(seed, memory):
    oracle, model, table = simulated(seed, memory)
    policies = oracle.backward_induction() if memory == "recalls" else oracle.as_arrays(graphs.decide(model))
    states = oracle.states(table)
    for (name, step), known in oracle.knows.items():
        values = oracle.option_values((name, step), policies)[tuple(states[variable] for variable in known)]
        expected = (1 - LAPSE) * softmax(PRECISION * values, axis=-1)[..., 1] + LAPSE / 2
        found = table[f"p_{name}_1"][step :: oracle.steps]
        close(found, np.broadcast_to(expected, found.shape), 1e-9)
        drawn = model.declaration.structure().predecessors(f"{name}[{step}]")
        assert set(drawn) == {f"{seen}[{when}]" for seen, when in known}


@each_network
def test_law_4_no_column_looks_ahead(seed, memory):
    oracle, model, table = simulated(seed, memory)
    states = oracle.states(table)
    seen = [variable for variable in oracle.variables if variable[0] not in ("kind", "state")]

    def belief(variable, evidence):
        weights = oracle.summed(oracle.chance, [*evidence, variable])[tuple(states[known] for known in evidence)]
        return weights[:, 1] / weights.sum(1)

    for step in range(oracle.steps):
        so_far = [variable for variable in seen if variable[1] <= step]
        close(table["p_kind_1"][step :: oracle.steps], belief(("kind", 0), so_far))
        close(table["p_state_1"][step :: oracle.steps], belief(("state", step), so_far))
    smoothed = model.run(AGENTS, seed=seed, columns=["smoothed_state"])["smoothed_state"]
    close(smoothed[:: oracle.steps, 1].T.ravel(), belief(("state", 0), seen))
