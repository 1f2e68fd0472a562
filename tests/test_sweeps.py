import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import close

import zoo
from graphs import ModelError

STORED = Path(__file__).with_name("stored")


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_grid_crossed_with_a_latin_hypercube():
    model = zoo.load("motivated")
    found = zoo.sweep(model, {"hostile": [0.1, 0.9]}, ranges={"miss_cost": (1, 100)}, samples=50, repeats=2)
    assert len(found.table) == 200
    assert sorted((25 * np.log10(found.table["miss_cost"].unique())).astype(int)) == list(range(50))
    assert (found.correlations.loc["p_choice_robbery"] > 0.3).all()
    direct = model.simulate(**found.table[found.parameters].to_dict("list"))
    close(found.to_xarray()["p_choice_robbery"], direct.groupby("subject")["p_choice_robbery"].mean())


def test_a_killed_sweep_resumes_to_the_same_results(cli):
    arguments = ["sweep", "trust", "--prior", "beta", "--samples", "12000", "--trials", "100", "--out", "sweep"]
    with subprocess.Popen([sys.executable, "-m", "zoo.cli", *arguments]) as process:
        wait_for(Path("sweep/parts/00001.csv").exists)
        process.kill()
    with pytest.raises(ModelError, match="lacks"):
        zoo.read_sweep("sweep")
    written = Path("sweep/parts/00000.csv").stat().st_mtime_ns
    assert "other settings (seed)" in cli(*arguments, "--seed", 1, status=2).err
    cli(*arguments)
    assert Path("sweep/parts/00000.csv").stat().st_mtime_ns == written
    whole = zoo.sweep(zoo.load("trust"), priors=["beta"], samples=12000, trials=100)
    pd.testing.assert_frame_equal(zoo.read_sweep("sweep").table, whole.table, check_exact=True)


@pytest.mark.filterwarnings("ignore")
def test_a_dask_cluster_that_loses_a_worker_gives_the_same_results(cli):
    from distributed import Client, LocalCluster

    cli("new", "mine", "--from", "trust")
    model, settings = zoo.load("mine.py"), {"priors": ["blur"], "samples": 12000, "trials": 100}
    Path("mine.py").unlink()
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        victim, done = next(iter(client.run(os.getpid).values())), []

        def kill():
            wait_for(lambda: any(Path("sweep/parts").glob("*.csv")))
            os.kill(victim, signal.SIGKILL)
            done.append(len(list(Path("sweep/parts").glob("*.csv"))))

        killer = threading.Thread(target=kill)
        killer.start()
        spread = zoo.sweep(model, out="sweep", cluster=cluster.scheduler_address, **settings)
        killer.join()
        rival = zoo.load("rescorla-wagner")
        data = rival.simulate(40)
        pd.testing.assert_frame_equal(rival.fit(data, cluster=client).estimates, rival.fit(data).estimates)
    assert done[0] < 24
    pd.testing.assert_frame_equal(spread.table, zoo.sweep(model, **settings).table, check_exact=True)


def test_the_stored_sample_of_each_format_opens():
    from zoo.results.records import read_record

    assert zoo.read_sweep(STORED / "sweep-1").table["miss_cost"].tolist() == [10, 10, 100, 100]
    assert read_record(STORED / "fit-1/record.json", "fit")["settings"]["free"] == [
        "learning_rate",
        "inverse_temperature",
    ]
    assert pd.read_csv(STORED / "fit-1/estimates.csv")["n"].tolist() == [10, 10]
