import pytest
from support import close

import graphs
import zoo


@pytest.mark.cases("handwashing*.json")
def test_grid(case):
    values = dict(case["inputs"])
    evidence = {"wash": values.pop("actions"), "look": values.pop("observations")}
    posterior = graphs.infer(zoo.load("handwashing", **values), evidence)
    found = {
        "predicted_mean": posterior.predicted["dirt"].mean,
        "predicted_variance": posterior.predicted["dirt"].variance,
        "mean": posterior["dirt"].mean,
        "variance": posterior["dirt"].variance,
        "next_wash_probability": posterior["dirt"].above(values["criterion"]),
        "log_predictive_density": posterior.log_predictive,
        "bayesian_surprise": posterior.surprise,
    }
    for name, expected in case["expected"].items():
        close(found[name], expected, case["tolerance_abs"].get(name, case["tolerance_abs"]["other"]), name)
    assert posterior.warnings == []
