"""Laws 5 to 7: what an edit touches, that it is seen, and that nothing is accepted and then ignored."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from random_models import RandomNetwork
from support import close

import graphs
import zoo
from graphs import ModelError


@pytest.mark.parametrize(
    ("edit", "world", "beliefs"),
    [
        (lambda agent: agent.world.fix(a=0.6), 0.6, 0.8),
        (lambda agent: agent.beliefs.fix(a=0.6), 0.8, 0.6),
        (lambda agent: agent.beliefs.tie("a", lambda p: 0.7 + 0 * p.b), 0.8, 0.7),
        (lambda agent: agent.world.tie("a", lambda p: 0.7), 0.7, 0.8),
        (lambda agent: [graph.fix(a=0.6) for graph in (agent.world, agent.beliefs)], 0.6, 0.6),
    ],
)
def test_law_5_a_shared_parameter_separates_when_it_is_set_on_one_side(edit, world, beliefs):
    agent = zoo.load("reversal", a=0.8).variant(edit).declaration
    pays = [graph.table("affect").loc[("cue1", "cue1"), "reward"] for graph in (agent.world, agent.beliefs)]
    close(pays, [world, beliefs])


def test_law_5_removing_a_policy_leaves_the_habits_of_the_others():
    base = zoo.load("reversal").declaration
    fewer = base.variant(lambda agent: agent.remove_policies("cue3"))
    assert list(fewer.policies) == ["cue1", "cue2"]
    close(fewer.run(1)["habit"].sum(), 2 * 16 + 1)
    more = fewer.variant(lambda agent: agent.add_policy("rest", {"move": ["start"]}))
    close(more.run(1)["habit"].sum(), 3 * 16 + 1)


def task_edit(**changes):
    return lambda model: zoo.Model.of(replace(model.task, **changes))


def edit(function):
    return lambda model: model.variant(function)


EDITS = [
    (
        "checking",
        edit(lambda agent: agent.remove_policies("check_check", "start_start")),
        "removed the policy check_check",
    ),
    ("reversal", edit(lambda agent: agent.replace_mind(habits=None)), "removed habits"),
    (
        "reversal",
        edit(lambda agent: agent.replace_mind(action_precision=lambda p: 2 * p.action_precision)),
        "changed action_precision",
    ),
    ("reversal", edit(lambda agent: agent.replace_mind(scheme=graphs.Marginal(sweeps=4))), "changed scheme"),
    (
        "reversal",
        edit(lambda agent: agent.beliefs.learn("context[0]", graphs.Counts(3, rate=0.5))),
        "changed the node context",
    ),
    ("reversal", edit(lambda agent: agent.beliefs.learn("context[0]", None)), "changed the node context"),
    ("reversal", edit(lambda agent: agent.world.fix(a=1.0)), "added the parameter world_a"),
    ("reversal", edit(lambda agent: setattr(agent, "measures", None)), "changed the measures"),
    (
        "reversal",
        edit(lambda agent: setattr(agent, "interventions", [graphs.Intervention({"b": 0.5}, 3)])),
        "added intervention 1",
    ),
    ("reversal", lambda model: model.with_values(b=0.5), "changed b from 0.99 to 0.5"),
    ("reversal", lambda model: model.free("beta"), "changed whether beta is fitted"),
    ("reversal", lambda model: model.with_values(method="exact"), "changed method"),
    ("reversal", task_edit(design={"context": ["cue2"] * 60}), "changed design"),
    ("reversal", task_edit(trials=10), "changed trials"),
    ("trust", edit(lambda agent: agent.replace_mind(sweeps=3)), "changed sweeps"),
    ("beads", edit(lambda net: net.replace("act", recalls=False)), "changed the node act"),
    ("beads", edit(lambda net: net.tie("penalty", lambda p: 40 * p.cost)), "added the tie of penalty"),
    # At the present values this table has the same numbers as before.
    (
        "motivated",
        edit(lambda net: net.replace("worldview", table=lambda p: [1 - p.hostile, p.hostile])),
        "changed the node worldview",
    ),
    ("motivated", edit(lambda net: net.replace("accepted", ties="robbery")), "changed the node accepted"),
    ("handwashing", edit(lambda agent: setattr(agent, "policy", lambda p, belief: [0.5, 0.5])), "changed policy"),
    (
        "handwashing",
        edit(lambda agent: agent.world.replace("look", lambda p, now: dist.Normal(now.dirt, 1))),
        "changed the program of a step",
    ),
    (
        "rescorla-wagner",
        lambda model: zoo.load("rescorla-wagner", like=zoo.load("reversal", a=0.7)),
        "changed the world",
    ),
]


@pytest.mark.parametrize(("name", "change", "words"), EDITS, ids=[f"{name}: {words}" for name, _, words in EDITS])
def test_law_6_every_edit_is_seen(name, change, words):
    base = zoo.load(name)
    changed = change(base)
    assert changed.fingerprint != base.fingerprint
    assert any(words in line for line in zoo.diff(base, changed, structure_only=True).changes)


@pytest.mark.parametrize("seed", range(10))
def test_law_6_a_change_to_any_number_of_a_random_network_is_seen(seed):
    oracle, rng = RandomNetwork(seed, "recalls"), np.random.default_rng(seed)
    base, name = zoo.Model.of(oracle.net), str(rng.choice(["kind", "state", "cue", "feedback", "gain"]))
    table = oracle.tables[name].copy()
    row = table[tuple(rng.integers(2, size=table.ndim - 1))]
    row += [1e-9, -1e-9]
    changed = base.variant(lambda net: net.replace(name, table=table))
    assert zoo.diff(base, changed, structure_only=True).changes == [f"changed the node {name}"]
    assert base.fingerprint == zoo.Model.of(RandomNetwork(seed, "recalls").net).fingerprint != changed.fingerprint


def test_law_6_a_fingerprint_is_of_the_content_and_not_of_the_file_or_the_process(tmp_path):
    text = Path(zoo.load("bandit").source).read_text()
    (tmp_path / "moved.py").write_text(
        "# A comment.\n\n" + text.replace("The arms swap", "They swap").replace("is_swapped", "swap")
    )
    assert zoo.load(tmp_path / "moved.py").fingerprint == zoo.load("bandit").fingerprint
    code = "import zoo; print(*(zoo.load(name).fingerprint for name in zoo.names()))"
    elsewhere = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert elsewhere == [zoo.load(name).fingerprint for name in zoo.names()]
    assert len(set(elsewhere)) == len(elsewhere)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: zoo.load("reversal").simulate(design=lambda rng, p, n: {"contxt": [0] * n}), "Did you mean 'context'"),
        (lambda: zoo.load("reversal").simulate(design={"context": ["cue9"]}), "'cue9' is not allowed"),
        (
            lambda: zoo.load("reversal").simulate(design={"context": ["cue1"], "true_context": ["cue2"]}),
            "the same thing",
        ),
        (lambda: zoo.load("reversal").simulate(design={"habit_learning": [True]}), "option"),
        (lambda: zoo.load("reversal").simulate(design={"a": [0.2]}), "from 0.5 to 1"),
        (lambda: zoo.load("reversal").simulate(design={"a": [0.7]}, a=0.9), "given a value as well"),
        (lambda: zoo.load("reversal").simulate(design={"a": [0.7]}, trials=5), "cannot give 5"),
        (lambda: zoo.load("delusion").simulate(design={"trust": ["trust"]}), "Unknown column 'trust'"),
        (lambda: zoo.load("splitting").simulate(design={"person": ["Bad", "Good", "Bad"]}), "changes within a trial"),
        (lambda: zoo.load("beads").simulate(design={"cost": [1, 2] * 5}), "may end early"),
        (lambda: zoo.load("beads").simulate(method="gaussian"), "does not suit"),
        (lambda: zoo.load("bandit").run(trials=2, columns=["p_choise"]), "Unknown column 'p_choise'"),
        (lambda: zoo.load("trust", like="reversal"), "a task of its own"),
        (lambda: zoo.load("trust").variant(lambda agent: agent.replace_mind(sweps=2)), "Did you mean 'sweeps'"),
        (lambda: zoo.load("trust").variant(lambda agent: agent.remove_policies("a")), "Only active inference"),
        (lambda: zoo.load("reversal").variant(lambda agent: agent.beliefs.connect("place", "move")), "`sees`"),
        (lambda: zoo.sweep("trust", {"beta": [0.1]}, samples=5), "use `repeats`"),
        (lambda: zoo.Task(zoo.load("trust").declaration, [zoo.Recorded("x", "replyy")]), "Did you mean 'reply'"),
        (
            lambda: zoo.Task(zoo.load("trust").declaration, [zoo.Recorded("x", "reply", 0, {1: "defect"})]),
            "no code for cooperate",
        ),
        (lambda: zoo.Task(zoo.load("bandit").declaration, [zoo.Recorded("x", "outcome", 2)]), "takes no `step`"),
        (lambda: zoo.Task(zoo.load("beads").declaration, until={"act": ["stop"]}), "Unknown option 'stop'"),
        (
            lambda: zoo.Model.of(zoo.Task(zoo.load("bandit").declaration, settings={"loppy": 1})).simulate(),
            "Did you mean 'loopy'",
        ),
    ],
)
def test_law_7_what_would_be_ignored_is_refused(attempt, message):
    with pytest.raises(ModelError, match=message):
        attempt()


@pytest.mark.parametrize("flags", ["--estimate ml --draws 10", "--reference group=a", "--like reversal"])
def test_law_7_an_idle_flag_is_refused(cli, flags):
    Path("data.csv").write_text("move,reply\n")
    assert flags.split()[-2] in cli("fit", "trust", "data.csv", *flags.split(), status=2).err


@pytest.mark.parametrize("seed", range(3))
def test_law_7_every_column_of_a_random_design_has_its_effect(seed):
    rng, model = np.random.default_rng(seed), zoo.load("motivated")
    columns = {
        "worldview": rng.choice(["hostile", "benevolent"], 30),
        "hypothesis": rng.choice(["robbery", "delivery"], 30),
        "evidence": rng.normal(0, 10, 30),
        "miss_cost": rng.uniform(1, 50, 30),
    }
    table = model.simulate(2, design=pd.DataFrame(columns))[30:]
    assert (
        table[["true_worldview", "true_hypothesis", "evidence", "miss_cost"]]
        == np.array(list(columns.values()), object).T
    ).all(axis=None)
    robbery = 1 / (1 + np.exp(0.1 * columns["evidence"]))
    close(table["utility_accepted_delivery"], -columns["miss_cost"] * robbery)
