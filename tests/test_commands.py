import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpyro.distributions as dist
import pandas as pd
import pytest
from support import close, weather

import graphs
import zoo
from graphs.core.compiling import program
from graphs.core.files import writing, writing_folder
from zoo.catalogue import MODELS, as_models


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_help_and_listing_import_neither_jax_nor_pgmpy():
    code = (
        "import sys; from zoo.cli import app\n"
        "for word in ('--help', 'list'): app([word], standalone_mode=False)\n"
        "print({'jax', 'pgmpy'} & set(sys.modules))"
    )
    printed = python(code).stdout
    assert printed.endswith("set()\n")
    assert all(name in printed for name in MODELS)


def test_bad_arguments_are_refused_before_jax_loads(tmp_path):
    (tmp_path / "old.csv").write_text("choice\n1\n")
    commands = [
        *("simulate delusoin", "simulate gone.py", "simulate trust --set beta", "simulate trust --agents 0"),
        *("simulate trust --out old.csv", "simulate trust --out new.txt", "simulate trust --design gone.csv"),
        *("draw trust --out graph.jpg", "diff trust trsut", "replay gone.mat --out new.mat", "sweep trust --grid a"),
        *("fit trust gone.csv", "fit trust old.csv --estimate best", "fit trust old.csv --out old.csv"),
        *("select old.csv trust chnace", "recover trust --seed -1", "gallery trsut", "trial hint --out trial.txt"),
    ]
    code = (
        f"import os, sys; from zoo.cli import app; os.chdir({str(tmp_path)!r})\n"
        f"for command in {commands}:\n"
        "    try: app(command.split(), standalone_mode=False)\n"
        "    except ValueError as error: print(command, type(error).__module__, 'jax' in sys.modules)"
    )
    assert python(code).stdout.splitlines() == [f"{command} graphs.core.errors False" for command in commands]


def test_using_the_library_prints_nothing_and_changes_no_global_setting():
    code = (
        "import jax, matplotlib; before = dict(dict.items(matplotlib.rcParams)), dict(jax.config.values)\n"
        "import graphs, zoo; model = zoo.load('motivated'); model.simulate(2); graphs.draw(model)\n"
        "assert before == (dict(dict.items(matplotlib.rcParams)), dict(jax.config.values))"
    )
    result = python(code)
    assert result.stdout == result.stderr == ""


@pytest.mark.parametrize("name", MODELS)
def test_every_model_is_shown_and_compared(cli, name):
    assert {own["parameter"] for own in cli("show", name, "--json").json["parameters"]} >= set(
        zoo.load(name).free_parameters
    )
    methods = cli(
        "compare", name, "--set", "lapse=0.02", "--agents", 2, "--trials", 6, "--out", "errors.png", "--json"
    ).json
    assert (methods[0]["method"], methods[0]["max_error"]) == ("exact", 0)
    assert max(own["max_error"] for own in methods) > 0


def test_infer_from_options_and_from_a_file(cli):
    graphs.write(weather(2), "net.xml")
    found = cli("infer", "net.xml", "--evidence", "umbrella_0=yes", "--json").json
    close(found["posterior"]["sky_0"]["rain"], 0.54 / 0.64)
    Path("cases.csv").write_text("Umbrella_0;umbrella_1\nYES;\n;\n")
    cli("infer", "net.xml", "--evidence-file", "cases.csv", "--node", "sky_0", "--out", "out.csv")
    close(pd.read_csv("out.csv")["value"], [0.54 / 0.64, 0.1 / 0.64, 0.6, 0.4])
    assert (
        "mean"
        in cli(
            "infer", "handwashing", "--evidence", "look=20,,12", "--method", "particles", "--option", "particles=500"
        ).out
    )
    assert cli("decide", "motivated", "--evidence", "evidence=5", "--set", "miss_cost=100", "--json").json[
        "policy"
    ] == {"accepted": "robbery"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("show spliting", "Did you mean 'splitting'"),
        ("show missing.bif", "Cannot read missing.bif"),
        ("show missing.py", "Cannot read missing.py"),
        ("show splitting --set psi_splt=0.1", "Did you mean 'psi_split'"),
        ("show splitting --set psi_split=2", "from 0 to 1"),
        ("show splitting --set psi_split=nan", "finite"),
        ("show splitting --set psi_split", "NAME=VALUE"),
        ("show splitting --task morals", "Did you mean 'moral'"),
        ("show checking --set cues=1000", "from 2 to 30"),
        ("simulate trust --agents 0", "number of agents"),
        ("simulate trust --agents 9000000", "zoo sweep"),
        ("simulate trust --seed -1", "seed"),
        ("simulate trust --method particles", "These do: optimistic, exact"),
        ("simulate trust --out table.xls", ".csv"),
        ("draw trust --out graph.jpg", "Allowed: .svg, .png, .pdf"),
        ("draw trust --out taken/graph.svg", "Cannot write"),
        ("infer motivated --evidence evidence=loud", "finite number"),
        ("infer handwashing --evidence look=1 --method particles --option particles=1e12", "particles"),
        ("infer handwashing --evidence look=1 --steps 900000", "GiB"),
        ("reproduce taken.bif", "Cannot read"),
        ("fit reversal taken", "no rows"),
        ("fit hgf taken --like trust", "does not suit the task of 'trust'"),
        ("select taken reversal chance", "no rows"),
        ("sweep trust --grid beta=1,x", "takes numbers"),
        ("diff trust motivated", "cannot share a diagram"),
        ("replay taken --out solved.mat", "not a readable MAT file"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(cli, arguments, message):
    Path("taken").write_text("")
    result = cli(*arguments.split(), status=2)
    assert message in result.err
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert [path.name for path in Path().iterdir()] == ["taken"]


@pytest.mark.parametrize("name", ["splitting", "reversal", "handwashing"])
def test_an_agent_depends_on_the_seed_and_its_number_alone(name):
    model = zoo.load(name)
    few, many = (model.simulate(agents, trials=12, seed=3) for agents in (2, 70))
    pd.testing.assert_frame_equal(few, many[:24], atol=1e-9)
    assert not few.equals(model.simulate(2, trials=12, seed=4))


def test_new_parameter_values_do_not_recompile():
    zoo.load("trust").simulate(2)
    compiled = program.cache_info().misses
    assert not zoo.load("trust", beta=0.2).simulate(2).equals(zoo.load("trust").simulate(2))
    assert program.cache_info().misses == compiled


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_write_leaves_the_old_result(tmp_path, fault):
    (tmp_path / "result").write_text("old")
    for manager, inside in ((writing(tmp_path / "result"), ""), (writing_folder(tmp_path, ["result"]), "result")):
        with pytest.raises((KeyboardInterrupt, graphs.ModelError)), manager as draft:
            (draft / inside).write_text("half")
            raise fault
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"result": "old"}


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: graphs.Parameter(0.5, "prior on danger"), "its bounds"),
        (lambda: graphs.Network().chance("a", [0, 1], [0.5, 0.5], first=[0.5, 0.5]), "graphs.first"),
        (lambda: graphs.Network().chance("a", [0, 1], [0.5, 0.5], learning=True), "Counts"),
        (lambda: graphs.Network().signal("a", dist.Normal()), "as a function"),
        (lambda: graphs.Network().input("a", "high"), "finite numbers"),
        (lambda: graphs.infer(weather(2), method=["exact"]), "Unknown method"),
        (lambda: graphs.draw(weather(), steps=1.5), "whole number"),
        (lambda: zoo.load("trust").variant("stress"), "takes a function"),
        (lambda: zoo.load("trust").fit("data.csv", {"choice": "resp"}), "zoo.Layout"),
        (lambda: zoo.sweep("trust", {"beta": 0.1}), "list of values for 'beta'"),
        (lambda: zoo.sweep("trust", ranges={"beta": 0.1}), "is a pair"),
        (lambda: zoo.sweep("trust", {"beta": [0.1]}, cluster=4), "'local'"),
        (lambda: zoo.select("data.csv", "trust"), "at least two models"),
        (lambda: zoo.recover("trust", ["chanse"]), "Did you mean 'chance'"),
        (lambda: zoo.diff("trust", 3), "Expected a model"),
    ],
)
def test_a_slip_in_python_is_named(attempt, message):
    with pytest.raises(graphs.ModelError, match=message):
        attempt()


def test_a_baseline_given_by_name_takes_the_task_of_its_rival():
    baseline, rival = as_models(["chance", "trust"])
    assert baseline.task.roles == rival.task.roles != zoo.load("chance").task.roles


def test_force_replaces_only_what_an_earlier_result_wrote(cli):
    cli("simulate", "chance", "--agents", 2, "--trials", 5, "--out", "study/data.csv")
    Path("study/group.csv").write_text("subject,group\n1,a\n2,b\n")
    fit = ("fit", "rescorla-wagner", "study/data.csv", "--people", "study/group.csv", "--out", "study", "--force")
    cli(*fit)
    assert "group.csv, which no earlier result wrote" in cli(*fit, "--group", "group", status=2).err
    cli("select", "study/data.csv", "chance", "rescorla-wagner", "--no-loo", "--out", "study", "--force")
    written = json.loads(Path("study/record.json").read_text())["files"]
    assert {"selection.csv", "estimates.csv"} <= set(written) and "beliefs.csv" not in written
    assert {path.name for path in Path("study").iterdir()} == {"data.csv", "group.csv", "record.json", *written}
    assert Path("study/group.csv").read_text() == "subject,group\n1,a\n2,b\n"


def test_force_replaces_a_fit_that_lists_no_files(cli):
    shutil.copytree(Path(__file__).with_name("stored") / "fit-1", "fit")
    cli("simulate", "chance", "--trials", 5, "--out", "data.csv")
    cli("fit", "chance", "data.csv", "--out", "fit", "--force")
    assert len(pd.read_csv("fit/beliefs.csv")) == 5
