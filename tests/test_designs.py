"""Designs as tables, and the way from a simulation under one back to its fit."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from support import close

import graphs
import zoo
from graphs import ModelError, Parameter

SIDES = ["left", "right"]


def doors():
    net = graphs.Network("doors", clarity=Parameter(0.8, (0.5, 1)))
    net.chance("prize", SIDES, [0.5, 0.5])
    signs = lambda p: [[p.clarity, 1 - p.clarity], [1 - p.clarity, p.clarity]]  # noqa: E731
    net.chance("sign", SIDES, signs, parents=["prize"], observed=True)
    net.decision("door", SIDES, sees=["sign"])
    net.utility("joy", 3 * np.eye(2), parents=["prize", "door"])
    return zoo.Model.of(net).with_values(lapse=0)


DOORS, BANDIT = doors(), zoo.load("bandit")
DESIGN = pd.DataFrame({"prize": ["left", None, "right", "right"], "clarity": [0.9, 0.6, 0.75, 1.0]})


def logged(table, name):
    """Each subject's log probability of the free responses, from the simulation's own columns."""
    free = table[~table.get(f"forced_{name}", pd.Series(False, table.index))]
    chances = [row[f"p_{name}_{row[name]}"] for row in free.to_dict("records")]
    return pd.Series(np.log(chances), free.index).groupby(free["subject"]).sum()


def test_a_parameter_by_trial_reaches_the_beliefs_and_the_fit():
    table = DOORS.simulate(3, design=DESIGN)
    belief = np.where(table["sign"] == "left", table["clarity"], 1 - table["clarity"])
    close(table["p_door_left"], softmax(3 * np.stack([belief, 1 - belief]), axis=0)[0])
    close(DOORS.log_likelihood(table), logged(table, "door"))


def test_a_parameter_that_differs_only_between_subjects_reaches_the_fit():
    design = pd.DataFrame({"subject": ["a"] * 4 + ["b"] * 4, "clarity": [0.95] * 4 + [0.6] * 4})
    table = DOORS.simulate(design=design)
    close(DOORS.log_likelihood(table), logged(table, "door"))
    unmarked = DOORS.fit(table.drop(columns="forced_clarity"), starts=1)
    assert any("clarity: the column is not used" in note for note in unmarked.likelihood.data.understood)


@pytest.mark.parametrize(
    "text",
    [
        "prize,clarity\nleft,0.9\n,0.6\nright,0.75\nright,1\n",
        "\ufeffMy design\r\n\r\nPrize;Clarity\r\nleft;0,9\r\nNA;0,6\r\nright;0,75\r\nright;1\r\n\r\n",
        "trial,prize,clarity\n4,right,1\n1,left,0.9\n3,right,0.75\n2,,0.6\n,,\n,,\n",
    ],
)
def test_a_file_gives_what_its_table_gives(tmp_path, text):
    (tmp_path / "design.csv").write_bytes(text.encode())
    pd.testing.assert_frame_equal(DOORS.simulate(3, design=tmp_path / "design.csv"), DOORS.simulate(3, design=DESIGN))


def test_an_empty_line_is_a_trial_and_empty_rows_at_the_end_are_ambiguous(tmp_path):
    path = tmp_path / "design.csv"
    path.write_text("prize\nleft\n\nright\nright\n\n")
    pd.testing.assert_frame_equal(DOORS.simulate(3, design=path), DOORS.simulate(3, design=DESIGN[["prize"]]))
    path.write_text("prize,clarity\nleft,0.9\n,\n")
    with pytest.raises(ModelError, match="last row, 3, is empty"):
        DOORS.simulate(design=path)


def test_subjects_may_have_designs_of_different_lengths():
    design = pd.DataFrame({"subject": ["p2"] * 3 + ["p1"] * 2, "prize": ["left"] * 3 + ["right"] * 2})
    table = DOORS.simulate(design=design)
    assert table[["subject", "true_prize"]].to_numpy().tolist() == [["p1", "right"]] * 2 + [["p2", "left"]] * 3


def test_blocks_start_beliefs_afresh_in_the_simulation_and_in_the_fit():
    table = BANDIT.simulate(3, design={"block": np.arange(20) // 5})
    close(table["p_choice_left"][::5], np.full(12, 0.5))
    close(BANDIT.log_likelihood(table), logged(table, "choice"))
    unbroken = BANDIT.log_likelihood(table, zoo.Layout({"block": "subject"}))
    close(unbroken, BANDIT.log_likelihood(table.drop(columns="block")))
    assert not np.allclose(unbroken, logged(table, "choice"))


def test_forced_choices_teach_and_are_not_scored():
    table = BANDIT.simulate(3, design={"choice": ["left"] * 5 + [None] * 15})
    assert (table.query("trial <= 5")["choice"] == "left").all()
    close(BANDIT.log_likelihood(table), logged(table, "choice"))
    renamed = table.rename(columns={"choice": "key", "forced_choice": "forced_key"})
    close(BANDIT.log_likelihood(renamed, zoo.Layout({"choice": "key"})), logged(table, "choice"))


def test_recover_reads_forced_choices_as_simulate_does():
    forced = pd.DataFrame({"door": ["left"] * 4 + [None] * 16})
    whole = forced.assign(subject=1, trial=range(20), sign="left")
    for design in (forced, whole, DOORS.simulate(3, design=forced)):
        assert (zoo.recover(DOORS, people=3, design=design, starts=1).fit.estimates["n"] == 16).all()


def test_a_sweep_takes_a_design():
    swept = zoo.sweep(DOORS, {"choice_precision": [0.5, 2]}, design={"sign": ["left"] * 6}, repeats=2)
    expected = softmax(np.outer(swept.table["choice_precision"], [2.4, 0.6]), axis=1)[:, 0]
    close(swept.table["p_prize_left"], np.full(4, 0.8))
    close(swept.table["p_door_left"], expected)


def test_a_missed_response_before_a_later_row_did_not_end_the_trial():
    beads = zoo.load("beads")
    rows = pd.DataFrame({"subject": 1, "trial": [1, 2, 3], "bead": "red", "act": ["draw", "draw", "red"]})
    unscored = beads.log_likelihood(rows.assign(forced_act=[False, True, False]))
    close(beads.log_likelihood(rows.assign(act=["draw", None, "red"])), unscored)


def test_after_an_unknown_move_the_rest_of_a_trial_is_not_scored():
    net = graphs.Network(steps=3)
    net.decision("act", ["stop", "walk", "run"])
    net.utility("worth", [0, 1, 2], parents=["act"])
    model = zoo.Model.of(zoo.Task(net, until={"act": ["stop"]})).with_values(lapse=0)
    rows = pd.DataFrame({"subject": 1, "trial": range(4), "act": ["run", None, "stop", "walk"]})
    close(model.log_likelihood(rows), [np.log(softmax([0, 1, 2]))[1:].sum()])
