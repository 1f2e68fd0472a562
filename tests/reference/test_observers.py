import numpy as np
import pandas as pd
import pytest
from support import close

import graphs
import zoo


@pytest.mark.cases("motivated*.json")
def test_motivated(case):
    given, expected, tolerance = case["inputs"], case["expected"], case["tolerance_abs"]
    worldviews, hypotheses = np.shape(given["p_hyp_given_pbs"])
    model = zoo.load(
        "motivated",
        "general",
        worldviews=worldviews,
        hypotheses=hypotheses,
        worldview_prior=given["p_pbs"],
        hypothesis_given_worldview=given["p_hyp_given_pbs"],
        **{name: given[name] for name in ("evidence_mean", "evidence_precision", "outcome_mean", "outcome_variance")},
    )
    evidence = {"evidence": given["evidence"]}
    posterior, decision = graphs.infer(model, evidence), graphs.decide(model, evidence)
    options = list(posterior["hypothesis"].index)
    close(posterior["hypothesis"], expected["posterior_hyp"], tolerance)
    close(posterior["worldview"], expected["posterior_pbs"], tolerance)
    close(posterior.log_evidence, expected["log_evidence"], tolerance)
    close(decision.utilities["accepted"], expected["expected_outcome"], tolerance)
    assert decision.policy["accepted"] == options[expected["decision"]]
    outcome = graphs.infer(model, pd.DataFrame({"accepted": options}).assign(**evidence))["outcome"]
    close(outcome.mean, expected["expected_outcome"], tolerance)
    close(outcome.variance, expected["outcome_posterior_variance"], tolerance)


@pytest.mark.cases("splitting*.json")
def test_splitting(case):
    seen, epochs = case["observations"], case["epochs_per_trial"]
    moral = case["variant"] == "moral_inference"
    model = zoo.load("splitting", "moral" if moral else "impressions", **case["parameters"])
    if moral:
        numbers = {"money": seen["delta_money"], "shocks": np.array(seen["delta_shocks"], float), "harm": seen["harm"]}
        labelled = numbers
    else:
        numbers = {"behaviour": seen["behaviour"], "cue": seen["cue"]}
        labelled = {name: np.array(model.declaration.states[name])[own] for name, own in numbers.items()}
    history = graphs.learn(
        model, pd.DataFrame({f"{name}[{t}]": own[t::epochs] for name, own in labelled.items() for t in range(epochs)})
    )
    rows = epochs * len(history["person"])
    run = model.run(
        trials=rows,
        design=lambda rng, p, trials: numbers,
        columns=["p_internal", "p_external", *([] if moral else ["anticipated_behaviour"])],
    )
    found = {
        "person": history["person"],
        "final_person_counts": history.counts["person"].iloc[0],
        "final_dispositional_counts": history.counts["internal[0]"],
        "final_situational_counts": history.counts["external[0]"],
    }
    for name in ("internal", "external"):
        found[name] = run[f"p_{name}"].reshape(rows // epochs, epochs, -1)
        found[f"{name}_first_smoothed"] = history[f"{name}[0]"]
    if moral:
        data = pd.DataFrame(numbers).assign(subject=1, trial=np.arange(rows) + 1)
        data.loc[0, "prior_rating"] = 10 * seen["rating"][0]
        data.loc[epochs - 1 :: epochs, "rating"] = 10 * np.array(seen["rating"][1:])
        found["rating_log_likelihood"] = model.log_likelihood(data).item()
    else:
        found["predicted_behaviour"] = (run["anticipated_behaviour"][..., 0] @ np.linspace(0, 1, 11)).reshape(
            -1, epochs
        )
    for name, expected in case["expected"].items():
        close(found[name], expected, case["absolute_tolerance"], name)
