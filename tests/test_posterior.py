"""Posteriors and evidence, against closed forms, quadrature and plain NUTS."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer import MCMC, NUTS
from scipy import special, stats
from support import close, coin_flippers, stayer

import graphs
import zoo
from graphs import ModelError
from zoo.fitting import hierarchy, importance, marginal, population
from zoo.fitting.fit import fit as fit_each
from zoo.fitting.likelihood import Likelihood
from zoo.fitting.nesting import ratio_tests
from zoo.fitting.selection import decisive_people

GRID = np.linspace(-9, 9, 361)


def sticky_likelihood(point, choices, wins, xp=np):
    """Rescorla–Wagner with stickiness on two options, for (..., parameter) points on the unbounded scale."""
    rate, beta, sticky = xp.moveaxis(1 / (1 + xp.exp(-point)), -1, 0)
    beta, sticky = 0.1 * 1000**beta, 10 * sticky - 5

    def trial(state, row):
        (first, second, last, total), (sign, win) = state, row
        total += xp.log(0.99 / (1 + xp.exp(-sign * (beta * (first - second) + sticky * last))) + 0.005)
        first, second = first + rate * (sign > 0) * (win - first), second + rate * (sign < 0) * (win - second)
        return (first, second, sign + 0 * last, total), None

    state = (0.5 + 0 * rate, 0.5 + 0 * rate, 0 * rate, 0 * rate)
    if xp is jnp:
        return jax.lax.scan(trial, state, (3.0 - 2 * choices, wins))[0][3]
    for row in zip(3 - 2 * choices, wins, strict=True):
        state, _ = trial(state, row)
    return state[3]


def nuts(program, draws):
    with jax.enable_x64(True):
        sampler = MCMC(NUTS(program, target_accept_prob=0.9), num_warmup=500, num_samples=draws, progress_bar=False)
        sampler.run(jax.random.key(0))
        return {name: np.asarray(own) for name, own in sampler.get_samples().items()}


def check_against(rows, draws):
    """Means within four standard errors of both samplers, and SDs and the interval's ends close too."""
    ess, sd = numpyro.diagnostics.effective_sample_size(draws[None]), draws.std(0)
    assert (abs(rows["estimate"] - draws.mean(0)) < 4 * sd * np.sqrt(1 / rows["ess"] + 1 / ess)).all()
    close(rows["sd"] / sd, np.ones(len(rows)), 0.12)
    close(rows[["low", "high"]].T / sd, np.quantile(draws, [0.025, 0.975], axis=0) / sd, 0.4)


def test_a_posterior_equals_the_conjugate_one():
    stays, data = coin_flippers(np.random.default_rng(0), 6, 30)
    found = stayer().fit(data, priors={"win_stay": "Beta(4, 6)"}, effective_points=20_000).estimates
    hits, misses = stays.sum(1), 30 - stays.sum(1)
    exact = stats.beta(4 + hits, 6 + misses)
    close(found[["win_stay_low", "win_stay", "win_stay_high"]].T, exact.ppf([[0.025], [0.5], [0.975]]), 0.004)
    close(found["win_stay_se"], exact.std(), 0.002)
    evidence = np.log(1 / 3) + misses * np.log(1 / 2) + special.betaln(4 + hits, 6 + misses) - special.betaln(4, 6)
    close(found["log_evidence"], evidence, 0.01)


def test_a_persons_evidence_equals_quadrature_in_three_dimensions():
    model = zoo.load("rescorla-wagner-sticky", options=2)
    data, axis = model.simulate(3, trials=50), np.linspace(-7, 7, 71)
    points = np.stack(np.meshgrid(axis, axis, axis / 4), axis=-1)
    prior = stats.norm.logpdf(points, 0, 1.5).sum(-1) + np.log(0.2**3 / 4)
    exact = [
        special.logsumexp(prior + sticky_likelihood(points, *own[["choice", "outcome"]].to_numpy(int).T))
        for _, own in data.groupby("subject")
    ]
    found = model.fit(data).estimates
    close(found["log_evidence"], exact, 0.1)
    assert (found["ess"] >= 400).all()
    close(model.fit(data, effective_points=10_000).estimates["log_evidence"], exact, 0.02)


def test_a_very_narrow_posterior_is_found():
    stays, data = coin_flippers(np.random.default_rng(0), 1, 50_000)
    found, share = stayer().fit(data).estimates.iloc[0], stays.mean()
    close(found["win_stay"], share, 4e-4)
    close(found["win_stay_se"] / np.sqrt(share * (1 - share) / 50_000), 1, 0.1)


def test_five_stays_of_five_have_a_profile_interval():
    data = pd.DataFrame({"choice": [1] * 6, "outcome": 1})
    found = stayer().fit(data, estimate="ml").estimates.iloc[0]
    close([found["win_stay_low"], found["win_stay_high"]], [np.exp(-1.9207 / 5), 1], 0.002)
    both = zoo.load("win-stay-lose-shift", lapse=1e-6)
    data = pd.DataFrame({"choice": [1] * 6 + [2, 2, 1], "outcome": [1] * 5 + [0] * 4})
    found = both.fit(data, estimate="ml").estimates.iloc[0]
    close(found["win_stay_low"], np.exp(-1.9207 / 5), 0.002)
    ends = found[["lose_shift_low", "lose_shift_high"]].to_numpy(float)
    close(stats.binom.logpmf(2, 3, 2 / 3) - stats.binom.logpmf(2, 3, ends), [1.9207] * 2, 0.02)


def test_a_mode_states_its_scale():
    data = pd.DataFrame({"choice": [1] * 10 + [2], "outcome": 1})
    fit = stayer().fit(data, estimate="map", priors={"win_stay": "Beta(1, 1)"})
    close(fit.estimates["win_stay"], [10 / 12], 1e-3)
    assert "on the parameter's unbounded scale" in fit.warnings[0]


@pytest.fixture(scope="module")
def two_groups():
    rng = np.random.default_rng(1)
    (low, first), (high, second) = coin_flippers(rng, 10, 12, 0.0), coin_flippers(rng, 10, 12, 1.5)
    data = pd.concat([first.assign(group="a"), second.assign(group="b", subject=second["subject"] + 10)])
    return np.r_[low.sum(1), high.sum(1)], data, stayer().fit_group(data, groups="group", draws=1800)


def test_two_groups_equal_plain_nuts_on_both_scales(two_groups):
    stays, data, fit = two_groups

    def plain():
        mean, effect = numpyro.sample("mean", dist.Normal(0, 1.5)), numpyro.sample("effect", dist.Normal(0, 1))
        spread, noise = (
            numpyro.sample("spread", dist.HalfNormal(1)),
            numpyro.sample("noise", dist.Normal().expand([20])),
        )
        stay = numpyro.deterministic("stay", jax.nn.sigmoid(mean + effect * (np.arange(20) >= 10) + spread * noise))
        numpyro.sample("stays", dist.Binomial(12, stay), obs=stays)

    draws = nuts(plain, 10_000)
    check_against(fit.group, np.stack([draws[name] for name in ("mean", "effect", "spread")], axis=1))
    first, second = special.expit(draws["mean"]), special.expit(draws["mean"] + draws["effect"])
    assert list(fit.results.loc["win_stay"].index) == ["group a", "group b", "group: b - a"]
    check_against(fit.results, np.stack([first, second, second - first], axis=1))
    close(fit.estimates["win_stay"], np.median(draws["stay"], 0), 0.015)
    assert fit.estimates["converged"].all()
    close(stayer().fit_group(data, groups="group", quick=True).group["estimate"], fit.group["estimate"], 0.1)


def test_the_reference_level_is_the_users(two_groups):
    _, data, fit = two_groups
    turned = stayer().fit_group(data, groups="group", reference={"group": "b"}).group.loc["win_stay"]
    close(turned.loc["group: a - b", "estimate"], -fit.group.loc[("win_stay", "group: b - a"), "estimate"], 0.1)
    assert turned.loc["mean", "meaning"] == "mean of the reference: group b"
    with pytest.raises(ModelError, match="Unknown level 'c'"):
        stayer().fit_group(data, groups="group", reference={"group": "c"})


@pytest.mark.parametrize("within", [0.0, 0.8])
def test_sessions_with_interactions_equal_plain_nuts(within):
    rng, people = np.random.default_rng(2), np.arange(24)
    means = rng.normal(0.5, 0.8, (24, 1))
    visits = [coin_flippers(rng, 24, 40, means + shift, within) for shift in (0, 0.5)]
    data = pd.concat([table.assign(drug=name) for name, (_, table) in zip(("off", "on"), visits, strict=True)])
    data = data.assign(group=data["subject"] % 2).query("subject != 0 or drug == 'off'")
    stays, is_there = np.array([own.sum(1) for own, _ in visits]), np.arange(48).reshape(2, 24) != 24

    def plain():
        mean, effects = (
            numpyro.sample("mean", dist.Normal(0, 1.5)),
            numpyro.sample("effects", dist.Normal().expand([3])),
        )
        spreads, noise = (
            numpyro.sample("sds", dist.HalfNormal().expand([2])),
            numpyro.sample("z", dist.Normal().expand([3, 24])),
        )
        group, drug = people % 2, np.arange(2)[:, None]
        cell = mean + effects[0] * group + effects[1] * drug + effects[2] * group * drug
        logits = cell + spreads[0] * noise[0] + spreads[1] * noise[1:]
        numpyro.sample("stays", dist.Binomial(40, logits=logits).mask(is_there), obs=stays)

    draws = nuts(plain, 24_000)  # with a quarter as many, the lower end of an SD varies by a fifth of its own SD
    (group, drug, both), (between, sessions) = draws["effects"].T, draws["sds"].T
    rows = [draws["mean"], group + both / 2, drug + both / 2, both, between, sessions]
    fit = stayer().fit_group(data, groups="group", condition="drug", draws=1500)
    assert list(fit.group.loc["win_stay"].index) == [
        *("mean", "group: 1 - 0", "drug: on - off", "group: 1 - 0 × drug: on - off"),
        *("SD between people", "SD between sessions", "retest reliability"),
    ]
    check_against(fit.group, np.stack([*rows, between**2 / (between**2 + sessions**2)], axis=1))
    assert len(fit.estimates) == 47


@pytest.mark.slow
def test_three_parameters_in_two_groups_equal_long_plain_nuts():
    rng, model = np.random.default_rng(0), zoo.load("rescorla-wagner-sticky", options=2)
    group = np.arange(24) % 2
    shares = special.expit(rng.normal([-0.5, 0.2, 0.2], [0.6, 0.25, 0.2], (24, 3)) + np.outer(group, [0.6, 0, 0]))
    truth = dict(
        zip(model.free_parameters, [shares[:, 0], 0.1 * 1000 ** shares[:, 1], 10 * shares[:, 2] - 5], strict=True)
    )
    data = model.simulate(trials=80, **truth)
    choices, wins = (data[name].to_numpy(float).reshape(24, 80).T for name in ("choice", "outcome"))

    def plain():
        mean, effect = (
            numpyro.sample("mean", dist.Normal(0, 1.5).expand([3])),
            numpyro.sample("effect", dist.Normal().expand([3])),
        )
        spread, noise = (
            numpyro.sample("spread", dist.HalfNormal().expand([3])),
            numpyro.sample("z", dist.Normal().expand([24, 3])),
        )
        numpyro.factor(
            "choices", sticky_likelihood(mean + group[:, None] * effect + spread * noise, choices, wins, jnp).sum()
        )

    draws = nuts(plain, 6000)
    fit = model.fit_group(data.assign(group=group[data["subject"] - 1]), groups="group", draws=1000)
    check_against(fit.group, np.stack([draws[name] for name in ("mean", "effect", "spread")], axis=2).reshape(-1, 9))


def test_a_covariate_has_a_slope_in_each_group():
    rng = np.random.default_rng(2)
    age, group = rng.normal(size=(80, 1)), np.arange(80)[:, None] % 2
    data = coin_flippers(rng, 80, 80, 0.8 * age * group, 0.2)[1]
    data = data.assign(age=age[data["subject"], 0], group=data["subject"] % 2)
    fit = stayer().fit_group(data, groups="group", covariates="age")
    rows = fit.group.loc["win_stay"].loc[["age: one SD", "group: 1 - 0 × age: one SD"]]
    assert (abs(rows["estimate"] - np.array([0.4, 0.8]) * age.std()) < 3 * rows["sd"]).all()
    slopes = fit.results.loc["win_stay"].loc[["age: one SD, in group 0", "age: one SD, in group 1"]]
    assert (slopes["low"] > 0).tolist() == [False, True]
    assert len(stayer().fit_group(data, groups="group", covariates="age", interactions=False).group) == 4
    with pytest.raises(ModelError, match="cannot be told apart"):
        stayer().fit_group(data.assign(site=data["group"]), groups=["group", "site"])


def test_the_effective_draws_are_honest():
    model = zoo.load("rescorla-wagner", options=2)
    data = model.simulate(trials=40, learning_rate=np.linspace(0.1, 0.7, 12))
    groups = [model.fit_group(data, quick=True, seed=seed).group for seed in range(12)]
    scatter = np.var([own["estimate"] for own in groups], axis=0, ddof=1)
    claimed = np.mean([own["sd"] ** 2 / own["ess"] for own in groups], axis=0)
    assert (scatter / claimed).mean() < 1.7


def test_a_posterior_that_cannot_be_refined_says_so(two_groups, monkeypatch):
    monkeypatch.setattr(population, "DRAWS_A_ROUND", 64)
    monkeypatch.setattr(population, "MOST_DRAWS", 64)
    fit = stayer().fit_group(two_groups[1])
    assert any("effective draws, and 400 are needed" in note for note in fit.warnings)
    assert not fit.estimates["converged"].any()


@pytest.mark.filterwarnings("ignore")
def test_results_open_in_arviz_with_the_same_loo_and_pareto_shape(two_groups, tmp_path):
    import arviz

    fit = two_groups[2]
    fit.save(tmp_path / "fit")
    for opened in (fit.to_arviz(), arviz.from_netcdf(tmp_path / "fit/posterior.nc")):
        theirs = arviz.loo(opened, pointwise=True, reff=1.0)
        close(fit.loo()["loo"], theirs.loo_i if hasattr(theirs, "loo_i") else theirs.elpd_i, 0.03)
    # ArviZ's versions round the tail's length, 3 √draws, differently. With 3,600 draws it is whole.
    logs = fit.draws["log_likelihood"]["responses"].to_numpy()[0].T
    close([population.psis.pareto_shape(-own) for own in logs], theirs.pareto_k, 0.02)
    close(fit.draws["posterior"]["effect"].mean(("chain", "draw")).to_numpy().ravel(), fit.group["estimate"][:2], 0.03)


def test_selection_matches_quadrature_and_closed_forms():
    stays, data = coin_flippers(np.random.default_rng(3), 6, 30)
    found = zoo.select(data, [stayer().named("free"), stayer().fix(win_stay=0.5).named("even"), zoo.load("chance")])
    assert list(found.table.index) == ["free", "even", "chance"]
    close(found.table.loc["chance", ["bic", "log_evidence"]], np.array([2, -1]) * 6 * 31 * np.log(3))
    share, test = stays.mean(1), found.tests.set_index(["model", "nested_in"]).loc["even", "free"]
    close(
        test["chi_square"], 60 * (special.xlogy(share, 2 * share) + special.xlogy(1 - share, 2 - 2 * share)).sum(), 0.1
    )
    assert test["df"] == 6

    hits, spreads = stays.sum(1)[:, None], np.arange(0.025, 5, 0.05)
    likelihoods = special.expit(GRID) ** hits * (special.expit(-GRID) / 2) ** (30 - hits) / 3
    kernels = special.softmax(stats.norm.logpdf(GRID, GRID[:, None, None], spreads[:, None]), axis=2)
    marginals = kernels @ likelihoods.T
    joint = marginals.prod(2) * stats.norm.pdf(GRID, 0, 1.5)[:, None] * stats.halfnorm.pdf(spreads) * 0.05**2
    close(found.table.loc["free", "log_evidence"], np.log(joint.sum()), 0.1)
    close(found.evidence["free"], np.log(np.einsum("ms,msp->p", joint, marginals) / joint.sum()), 0.05)
    left_out = np.log(joint.sum() / (joint[..., None] / marginals.clip(1e-300)).sum((0, 1)))
    close(found.table.loc["free", "loo"], left_out.sum(), 0.2)
    lead = found.evidence["free"] - found.evidence["even"]
    close(found.table.loc["even", "behind_se"], stats.sem(lead) * 6)


def test_a_parent_that_fits_worse_than_its_special_case_is_reported():
    data = coin_flippers(np.random.default_rng(3), 3, 30)[1]
    small = stayer().fix(win_stay=0.5).fit(data, estimate="ml")
    large = fit_each(stayer(), small.data, estimate="ml")
    assert ratio_tests({"small": small, "large": large})[1] == []
    large.estimates.loc[0, "log_likelihood"] = small.estimates.loc[0, "log_likelihood"] - 3
    tests, (note,) = ratio_tests({"small": small, "large": large})
    assert "The optimisation of 'large' failed for 1 of 3 people" in note
    close(tests["chi_square"].item(), 2 * (large.estimates["log_likelihood"] - small.estimates["log_likelihood"]).sum())


@pytest.mark.slow
def test_a_cluster_gives_the_same_posteriors(two_groups):
    _, data, _ = two_groups
    for settings in ({}, {"groups": "group", "quick": True}):
        fit = stayer().fit_group if settings else stayer().fit
        here, there = (fit(data, cluster=cluster, **settings).estimates for cluster in (None, "local"))
        pd.testing.assert_frame_equal(here, there, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("design", [{}, {"within": True, "reliability": 0.5}, {"within": True, "reliability": 1.0}])
def test_null_studies_seldom_show_an_effect(design):
    rates = zoo.power(zoo.load("rescorla-wagner", options=2), {}, people=20, studies=50, **design)["power"]
    assert rates.mean() <= 0.1


@pytest.mark.slow
def test_a_group_fit_that_spikes_keep_from_settling_says_so():
    model = zoo.load("trust-self-esteem")
    fit = model.fit_group(model.simulate(12), quick=True)
    assert not fit.estimates["converged"].any()
    assert "effective draws" in " ".join(fit.warnings)


def test_a_parameter_with_no_bounds_may_be_large():
    def rule(prior):
        bias = graphs.Parameter(0.0, free=True, prior=prior)
        odds = lambda p, state, row, role: jax.nn.sigmoid(jnp.array([1, -1]) * p.bias / 20)  # noqa: E731
        return zoo.load(zoo.LearningRule({"bias": bias}, lambda p: 0.0, odds, lambda p, state, row: state), lapse=0)

    rng, group = np.random.default_rng(0), np.arange(30) % 2
    firsts = rng.random((30, 200)) < special.expit(rng.normal(20 * group, 6) / 20)[:, None]
    data = pd.DataFrame({"subject": np.arange(6000) // 200, "choice": 2 - firsts.ravel(), "outcome": 1})
    data, exact = data.assign(group=data["subject"] % 2), 20 * special.logit(firsts.mean(1))
    found = rule(None).fit(data, estimate="ml").estimates
    close(found["bias"], exact, 0.2)
    assert not found["at_bound"].any()
    row = rule(dist.Normal(0, 30)).fit_group(data, groups="group").results.loc["bias", "group: 1 - 0"]
    close(row[["low", "high"]], stats.ttest_ind(exact[1::2], exact[::2]).confidence_interval(), 1.0)
    assert "far out in its prior" in " ".join(rule(None).fit_group(data, groups="group", quick=True).warnings)


def test_a_point_does_not_count_towards_its_own_coverage():
    rng = np.random.default_rng(0)
    points, logs = rng.normal(size=(40, 3)), rng.normal(0, 0.5, 40)
    refitted = []
    for place, point in enumerate(points):
        others, weights = np.delete(points, place, 0), np.exp(np.delete(logs, place))
        mean, covariance = np.average(others, 0, weights), np.cov(others.T, aweights=weights, bias=True)
        refitted.append(stats.multivariate_t.logpdf(point, mean, covariance, importance.FREEDOM))
    close(importance.fitted_proposal(points, logs).left_out_log_density(points), refitted, 1e-6)


def test_errors_do_not_pile_up_over_people_whose_likelihood_levels_off():
    """Half of these people always stay, so nothing in their data bounds them from above."""
    rng = np.random.default_rng(0)
    stays = rng.random((150, 12)) < special.expit(rng.normal(3, 1.5, (150, 1)))
    choices = np.column_stack([np.zeros(150, int), (~stays).cumsum(1) % 3]) + 1
    data = pd.DataFrame({"subject": np.arange(150).repeat(13), "choice": choices.ravel(), "outcome": 1})
    hits, people = np.unique(stays.sum(1), return_counts=True)
    own, means, spreads = np.arange(-15, 25, 0.05), np.arange(0, 7, 0.02), np.arange(0.11, 5, 0.04)
    likelihoods = special.expit(own) ** hits[:, None] * (special.expit(-own) / 2) ** (12 - hits[:, None]) / 3
    marginals = special.softmax(stats.norm.logpdf(own, means[:, None, None], spreads[:, None]), axis=2) @ likelihoods.T
    joint = np.log(marginals) @ people + stats.norm.logpdf(means, 0, 1.5)[:, None] + stats.halfnorm.logpdf(spreads)
    found = zoo.select(data, [stayer().named("free"), "chance"]).table.loc["free"]
    close(found["log_evidence"], special.logsumexp(joint) + np.log(0.02 * 0.04), 4 * found["sampling_error"])
    assert found["sampling_error"] < 0.06 * np.sqrt(150)


def test_places_are_drawn_by_their_weights():
    rng = np.random.default_rng(0)
    weights = rng.random(96) * (rng.random(96) < 0.7)
    counts = np.bincount(marginal.drawn_places(rng, np.tile(weights, (50_000, 1))), minlength=96)
    assert not counts[weights == 0].any()
    assert stats.chisquare(counts[weights > 0], 50_000 * weights[weights > 0] / weights.sum()).pvalue > 0.001


def test_a_bank_without_its_first_rounds_is_one_that_never_had_them():
    rng = np.random.default_rng(0)
    whole, later = importance.Bank(rng, 2), importance.Bank(rng, 2)
    for number, centre in enumerate((5.0, 1.0, 0.0)):
        drawn = whole.propose(importance.StudentT(np.full(2, centre), np.eye(2)), 256 * (number + 1))
        for bank in (whole, later) if number else (whole,):
            bank.add(drawn, stats.norm.logpdf(drawn.points).sum(1))
    close(whole.from_round(1).log_weights(0.0), later.log_weights(0.0))
    assert abs(special.logsumexp(later.log_weights(0.0))) < 0.02


def test_a_selection_says_when_a_population_ran_away(two_groups, monkeypatch):
    def ever_more(self, guiding, leeway=1):
        return np.arange(len(self.people)) < len(self.people) - 3 + len(self.uncovered_shares)

    monkeypatch.setattr(population.Hierarchy, "uncovered", ever_more)
    found = zoo.select(two_groups[1], {"stayer": stayer(), "again": stayer()})
    assert sum("did not settle" in note for note in found.notes) == 2


def test_a_lead_that_rests_on_one_person_names_them():
    evidence = pd.DataFrame({"first": [30.0] + [-1.0] * 19, "second": 0.0}, [f"s{n}" for n in range(20)])
    (note,) = decisive_people(evidence, evidence.sum())
    assert "subject s0, without whom 'second' is ahead" in note
    assert not decisive_people(abs(evidence), abs(evidence).sum())


def test_a_mode_beyond_the_priors_is_found_if_the_population_reaches_it(monkeypatch):
    centres = np.r_[0, np.linspace(-12, 12, 29)]

    def totals(self, free, people):
        logs = -((free[0] - centres[people]) ** 2) / 0.5
        return np.logaddexp(logs, np.where(people == 0, 12 - (free[0] + 11) ** 2 / 0.1, -np.inf))

    monkeypatch.setattr(Likelihood, "totals", totals)
    fit = stayer().fit_group(coin_flippers(np.random.default_rng(0), 30, 4, 0.0)[1], quick=True)
    close(special.logit(fit.estimates["win_stay"][0]), -11, 0.2)


def test_a_pilot_leaves_the_evidence_as_it_is(monkeypatch):
    data = coin_flippers(np.random.default_rng(0), 24, 12, 0.5)[1]
    rivals = {"stayer": stayer(), "fixed": stayer().fix(win_stay=0.5)}
    usual = zoo.select(data, rivals).table["log_evidence"]
    monkeypatch.setattr(hierarchy, "PILOT_PEOPLE", 4)
    close(zoo.select(data, rivals).table["log_evidence"], usual, 0.2)
