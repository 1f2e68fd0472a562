"""The claims, on the default seed, against values from independent implementations of each model."""

import numpy as np
import pytest
from support import close

import zoo
from zoo.papers.claims import Claim, Range, above, counts, covers, table

EXPECTED = {
    # For each model: the claims that fall short of the paper, then values with their tolerances.
    "motivated": (
        {"Appendix": "not reproduced"},
        {
            "Table 1, person 1": (31.529, 1e-3),
            "Fig. 2A, evidence": (4.621, 1e-3),
            "Stress": (16.49, 0.01),
            "Accuracy": (23.03, 0.01),
        },
    ),
    "trust": (
        dict.fromkeys(["Fig. 2A, indifference", "Fig. 3B, start", "Fig. 4A, speed"], "partly"),
        {
            "Fig. 3C": (0.645, 1e-3),
            "Optimism": (0.499, 1e-3),
            "Fig. 4A, direction": (0.82, 0.03),
            "Fig. 4C": (9.7, 0.8),
            "Fig. 4D, jumps": (0.62, 0.05),
        },
    ),
    "reversal": (
        {"Over-response": "partly"},
        {"Indecision": (0.93, 0.02), "Switching": (0.30, 0.06), "Habits": (0.82, 0.07), "Over-response": (0.18, 0.02)},
    ),
    "checking": ({}, {"Excess checking": (0.94, 0.03), "Cost": (-1.03, 0.03)}),
    "handwashing": (
        dict.fromkeys(["Affective bias", "Peripheral assumptions"], "partly"),
        {
            "Repetition": (16.9, 1.0),
            "Doubt": (2.67, 0.04),
            "Perfectionism, washing": (23.2, 0.5),
            "Affective bias": (44.1, 0.8),
            "Peripheral assumptions": (0.3, 0.06),
        },
    ),
    "splitting": (
        dict.fromkeys(
            ["Fig. 6b, devaluation", "Fig. 6c, devaluation", "Fig. S4c", "Fig. 11b, psi_bad", "Fig. 11b, psi_split"],
            "partly",
        )
        | dict.fromkeys(["Fig. 6c, flicker", "Fig. S5"], "not reproduced"),
        {
            "Fig. 4a, attribution": (0.82, 0.03),
            "Fig. 5b, switch": (15.4, 1.14),
            "Fig. 5b, persistence": (0.77, 0.057),
            "Fig. 6c, devaluation": (27.4, 0.66),
            "Fig. 7b": (33.2, 0.42),
            "Fig. 8c, prevention": (0.20, 0.081),
            "Fig. 9a": (-0.118, 0.027),
        },
    ),
    "delusion": (
        {"Fig. 3B, no delusion": "partly"},
        {"Fig. 3B, no delusion": (0.46, 0.11), "Fig. 4C, delusion": (0.82, 0.09)},
    ),
}
SLOW = ("splitting", "delusion")


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in EXPECTED])
def test_verdicts_and_values(cli, name):
    short, values = EXPECTED[name]
    claims = {own["claim"]: own for own in cli("reproduce", name, "--json").json}
    assert {claim: own["verdict"] for claim, own in claims.items() if own["verdict"] != "reproduced"} == short
    for claim, (expected, tolerance) in values.items():
        close(claims[claim]["value"], expected, tolerance, claim)


def test_the_papers_scheme_for_splitting_devalues_only_at_its_own_constants():
    from zoo.models.splitting.measures import condition

    model = zoo.load("splitting")
    own = model.reproduction("marginal")
    assert condition(own, "6c").switch.mean() < 24
    assert own.by("exact").model.parameters.values["count_scale"] == 10

    usual = {name: model.parameters.values[name] for name in model.paper.calibrations["marginal"]}
    attempt = model.with_values(**usual).reproduction("marginal")
    assert (condition(attempt, "5b").switch == 49).all()
    close(condition(attempt, "4a", noise=False).external_share[0], 0.78, 0.02)
    close(condition(attempt, "7b").bad.round().sum(0).mean(), 32.1, 0.45)


@pytest.mark.slow
def test_delusions_survive_exact_inference_but_their_account_does_not():
    claims = zoo.load("delusion").reproduce("exact").set_index("claim")["value"]
    deluded = claims[claims.index.str.endswith(", deluded")]
    assert (abs(deluded - [2.4, 118, 18, 118, 37]) <= 3.5 * np.array([1.2, 6, 4, 8, 6])).all()
    close(
        claims[["Table 1, affect, changing, likelihood precision", "Table 1, affect, changing, policy precision"]],
        [-0.12, 0.81],
        0.07,
    )


@pytest.mark.slow
def test_the_particle_error_falls_as_the_root_except_under_bias(cli):
    from zoo.models.ocd.washing_claims import particle_error

    attempt = zoo.load("handwashing").reproduction()
    errors = [particle_error(attempt, name) for name in ("control", "OCD", "OCD with bias", "bias alone")]
    close([np.polyfit(np.log(own.index), np.log(own), 1)[0] for own in errors], [-0.5, -0.5, -0.5, -0.18], 0.1)
    assert "1,000 particles give 11" in cli("compare", "handwashing", "--out", "errors.svg").out


def test_a_verdict_follows_the_value():
    def verdict(value, **more):
        return Claim("", "", "", value, above(1), Range(0, 1), **more).verdict

    assert [verdict(2), verdict(0.5), verdict(-1), verdict(np.nan)] == ["reproduced", "partly", *["not reproduced"] * 2]
    assert verdict(2, caveat="assumed") == "partly"


def test_a_single_run_of_the_papers_is_judged_by_the_spread_of_ours():
    runs = np.random.default_rng(0).normal(0.475, 0.03, 200)
    assert [Claim("", "", "", runs, covers(paper)).verdict for paper in (0.452, 0.39)] == [
        "reproduced",
        "not reproduced",
    ]


def test_counts_keep_the_bases_apart_and_leave_out_what_is_no_test_of_the_method():
    more = [{}, {"calibrated": True}, {"is_test": False}, {"run_under": "exact"}]
    claims = [*(Claim("", "", "", 2, above(1), **own) for own in more), Claim("", "", "", 0.5, above(1), above(0))]
    found = table("model", "marginal", claims)
    assert counts(found).to_numpy().tolist() == [[1, 1, 0], [1, 0, 0]]
    assert found["note"].iloc[-1].startswith("Partly, since 0.5")
    assert counts(table("model", "exact", claims))["reproduced"].sum() == 3


@pytest.mark.slow
def test_excess_checking_comes_back_under_exact_inference_at_other_values():
    claims = zoo.load("checking").reproduce("exact")
    assert (claims["verdict"] == "not reproduced").all()
    assert claims["returns_at"].str.contains("b = ").all()
