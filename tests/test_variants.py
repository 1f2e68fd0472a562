from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pytest
from support import close

import graphs
import zoo
from zoo.catalogue import VARIANTS


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * name.startswith("delusion")) for name in VARIANTS]
)
def test_each_variant_is_drawn_compared_and_simulated(cli, name):
    cli("draw", name, "--out", "graph.svg")
    assert Path("graph.svg").stat().st_size > 1000
    assert (
        cli(
            "compare",
            name,
            "--method",
            "exact",
            "--method",
            "particles" if "wash" in name else "loopy",
            "--example",
            "--json",
        ).json[0]["max_error"]
        == 0
    )
    assert len(cli("simulate", name, "--agents", 2, "--trials", 6, "--json").json) == 12


def test_one_new_edge_changes_the_diagram_the_posterior_and_the_simulation():
    base = zoo.load("motivated")
    means = np.array([[-20.0, 0.0], [0.0, 20.0]])
    variant = base.variant(lambda net: net.connect("worldview", "evidence", dist=lambda p: dist.Normal(means, 10.0)))
    assert "worldview → evidence" in variant._repr_svg_()
    assert "worldview → evidence" not in base._repr_svg_()
    weights = np.array([[0.9, 0.1], [0.1, 0.9]]) * np.exp(-((5 - means) ** 2) / 200)
    close(graphs.infer(variant, {"evidence": 5})["hypothesis"], weights.sum(1) / weights.sum())
    found = zoo.diff(base, variant)
    assert found.changes == ["changed the node evidence", "added the edge worldview → evidence"]
    assert variant.simulate(50).query("true_hypothesis == 'robbery'")["evidence"].mean() < -16


def test_stress_turns_the_same_evidence_into_a_delusion():
    model = zoo.load("motivated-stress")
    assert [
        graphs.decide(model, {"evidence": 5, "stress": own}).policy["accepted"] for own in ("calm", "stressed")
    ] == ["delivery", "robbery"]
    fearful = (
        model.simulate(20).assign(robbery=lambda own: own["choice"] == "robbery").groupby("stress")["robbery"].mean()
    )
    assert fearful["stressed"] > fearful["calm"] + 0.2


def test_being_exploited_lowers_self_esteem():
    agent = zoo.load("trust-self-esteem").declaration
    worthy = [
        agent.run(8, {"move": np.zeros((8, 1), int), "reply": np.full((8, 1), reply)}).memory["self"][-1, 0]
        for reply in (0, 1)
    ]
    assert worthy[1] < 0.2 < 0.8 < worthy[0]


def test_a_simultaneous_reply_ignores_the_move():
    def gap(name):
        rates = (
            zoo.load(name).simulate(500).assign(kind=lambda own: own["outcome"] == "c").groupby("choice")["kind"].mean()
        )
        return abs(rates["c"] - rates["d"])

    assert graphs.independent(zoo.load("trust-simultaneous"), "move", "reply")
    assert gap("trust-simultaneous") < 0.04 < 0.1 < gap("trust")


def test_poor_behaviour_colours_competence_only_under_splitting():
    def competence(psi_split):
        return graphs.infer(zoo.load("splitting-two-traits", psi_split=psi_split), {"behaviour": [0.0, 0.0]})[
            "competence[0]"
        ] @ np.arange(5)

    close(competence(0), 2)
    assert competence(0.25) < 1.5


def test_without_excuses_one_lapse_ends_an_idealisation():
    def good(name):
        model = zoo.load(name, psi_split=1, psi_bad=0.01, pi_o1=1)
        return graphs.infer(model, {"money": [18, 18, 18], "shocks": [5, 5, 5], "harm": [1, 1, 1]})["person"]["Good"]

    assert good("splitting-no-excuses") < 0.5 < good("splitting")


@pytest.mark.slow
def test_a_persistent_advisor_is_trusted_without_any_habit():
    def prior(name):
        return (
            zoo.load(name, affect=False, schedule="consistent", habit_resistance=2000)
            .simulate(32, trials=40)["prior_trust"]
            .mean()
        )

    assert prior("delusion") < 0.55 < 0.65 < prior("delusion-persistent-advisor")


@pytest.mark.slow
def test_loose_transitions_end_false_inference_only_under_exact_inference():
    def false_inferences(method):
        table = zoo.load("delusion-loose-transitions").simulate(32, method=method, transition_precision=[1.0, 0.6] * 16)
        loose, rigid = table.groupby("transition_precision")["false_inference"].mean()
        assert rigid > 0.2
        return loose / rigid

    assert false_inferences("exact") == 0
    assert false_inferences("marginal") > 0.5


def test_carrying_the_belief_makes_reversal_quick():
    slow, quick = (
        (zoo.load(name, habit_learning=False).simulate(32, trials=20).query("trial > 14")["choice"] == 2).mean()
        for name in ("reversal", "reversal-carry-over")
    )
    assert slow < 0.2 < 0.8 < quick


def test_a_second_sense_cuts_the_washing():
    alone, both = (
        zoo.load(name, b=100).simulate(50)["choice"].mean() for name in ("handwashing", "handwashing-second-sense")
    )
    assert both < 0.75 * alone


@pytest.mark.parametrize("base", ["motivated", "splitting", "trust", "handwashing"])
def test_a_starter_file_runs_and_differs_from_its_base(cli, base):
    cli("new", "my-model", "--from", base)
    assert "exists already" in cli("new", "my-model", "--from", base, status=2).err
    assert any(
        "added the parameter" in line
        for line in cli("diff", base, "my-model.py", "--agents", 2, "--out", "changes.png", "--json").json["changes"]
    )


def test_a_users_variant_is_simulated_and_fitted(cli):
    cli("new", "mine", "--from", "trust")
    cli("simulate", "mine.py", "--agents", 2, "--out", "data.csv")
    assert 0 <= cli("fit", "mine.py", "data.csv", "--starts", 1, "--json").json["estimates"][0]["blur"] <= 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("net.chance('a', [0, 1], [0.5, 0.6])", "line 3: Node 'a'.*sum to 1.1"),
        ("net.chance('a', [0, 1], [0.5, 0.5]", "line 3: SyntaxError"),
        ("net.chanse()", "line 3: AttributeError"),
        ("other = graphs.Network()", "declares 2 models"),
    ],
)
def test_a_fault_in_a_users_file_comes_with_its_line(tmp_path, line, message):
    (tmp_path / "mine.py").write_text(f"import graphs\nnet = graphs.Network()\n{line}\n")
    with pytest.raises(graphs.ModelError, match=f"mine.py: .*{message}"):
        zoo.load(tmp_path / "mine.py")


def test_another_package_adds_a_model(tmp_path, monkeypatch):
    (tmp_path / "lab-1.0.dist-info").mkdir()
    (tmp_path / "lab-1.0.dist-info/METADATA").write_text("Name: lab\nVersion: 1.0\n")
    (tmp_path / "lab-1.0.dist-info/entry_points.txt").write_text("[beliefzoo.models]\nanxious = lab_models:model\n")
    (tmp_path / "lab_models.py").write_text("import zoo\nmodel = zoo.load('motivated').variant(miss_cost=80)\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "anxious" in zoo.names()
    assert zoo.load("anxious").parameters.values["miss_cost"] == 80
