"""Responses on any observer, minds and rules of one's own, and what a slip in them is told."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.special import expit, softmax
from scipy.stats import norm
from support import check_simulated_is_fitted, close, weather

import graphs
import zoo
from graphs import ModelError, Parameter, first, previous


def tide(noise=1.0):
    def step(p, previous):
        level = numpyro.sample("level", dist.Normal(0.8 * previous.level, 0.5))
        numpyro.sample("reading", dist.Normal(level, noise))

    return graphs.StateSpace(lambda p: numpyro.sample("level", dist.Normal(0, 1)), step, ["reading"])


def test_responses_to_a_state_space_follow_a_kalman_filter():
    def alarm(p, belief):
        return [belief.below("level", 0.3), belief.above("level", 0.3)]

    columns = [
        zoo.Rating("level", scale=(-2, 2), bins=5, noise=0.7),
        zoo.Choice(options=["calm", "alarm"], policy=alarm),
    ]
    model = zoo.Model.of(zoo.Task(tide(), columns, trials=30)).with_values(lapse=0)
    table, mean, variance, moments = model.simulate(), 0.0, 1.0, []
    for reading in table["reading"]:
        mean, variance = 0.8 * mean, 0.64 * variance + 0.25
        gain = variance / (variance + 1)
        mean, variance = mean + gain * (reading - mean), (1 - gain) * variance
        moments.append((mean, variance**0.5))
    means, sds = np.transpose(moments)
    close(table[["mean_level", "sd_level"]], moments, 1e-8)
    close(table["p_choice_alarm"], norm.sf(0.3, means, sds), 2e-3)  # a tail is summed over the cells of a grid
    close(
        model.run(columns=["p_rating"])["p_rating"][:, 2, 0],
        norm.cdf(0.5, means, 0.7) - norm.cdf(-0.5, means, 0.7),
        1e-8,
    )


def test_a_design_sets_the_sites_of_a_state_space():
    table = zoo.Model.of(tide(0.1)).simulate(200, design={"level": [10, None], "reading": [None, 1.5]})
    opening, then = (table[table["trial"] == trial] for trial in (1, 2))
    assert (opening["true_level"] == 10).all()
    assert (then["reading"] == 1.5).all()
    close(opening["reading"].mean(), 10, 4 * 0.1 / 200**0.5)
    close(then["true_level"].mean(), 8, 4 * 0.5 / 200**0.5)


def test_a_long_hidden_markov_model_is_rated_from_its_forward_pass():
    columns = [zoo.Rating("sky", each_step=True), zoo.Choice("sky", "forecast", before=True)]
    model = zoo.Model.of(zoo.Task(weather(), columns, trials=500)).with_values(lapse=0)
    table, predicted, expected = model.simulate(), np.array([0.6, 0.4]), []
    for umbrella in table["umbrella"]:
        belief = predicted * ([0.9, 0.25] if umbrella == "yes" else [0.1, 0.75])
        expected.append((predicted[0], belief[0] / belief.sum()))
        predicted = belief / belief.sum() @ [[0.7, 0.3], [0.2, 0.8]]
    close(table[["p_forecast_rain", "p_sky_rain"]], expected)
    close(model.run(columns=["p_rating"])["p_rating"][:, 0, 0], table["p_sky_rain"])
    check_simulated_is_fitted(model, table)


def test_an_option_is_worth_the_signal_that_it_buys():
    net = graphs.Network()
    net.chance("ill", [0, 1], [0.5, 0.5])
    net.decision("test", ["no", "yes"])
    net.signal("result", lambda p: dist.Normal(np.array([[0.0, 0], [-1, 1]]), 1), parents=["test", "ill"])
    net.decision("treat", [0, 1], sees=["test", "result"])
    net.utility("right", np.eye(2), parents=["ill", "treat"])
    table = zoo.Model.of(net).simulate(trials=40)
    close(table[["utility_test_no", "utility_test_yes"]].iloc[0], [0.5, norm.cdf(1)], 1e-4)  # the signal is binned
    close(table["utility_treat_1"], np.where(table["test"] == "yes", expit(2 * table["result"]), 0.5))


RATE = Parameter(0.3, (0, 1), free=True)


class Delta(graphs.Mind):
    parameters = {"rate": RATE}  # noqa: RUF012
    outcome = "outcome"

    def start(self, context):
        return jnp.full(2, 0.5)

    def observe(self, context, values, seen):
        if not context.closing:
            return values
        is_chosen = jnp.arange(2) == seen["choice"]
        return values + context.p.rate * is_chosen * ((seen[self.outcome] == 0) - values)

    def respond(self, context, values, decision):
        return values / values.sum()


def delta_rule(predict=lambda p, values, row, role: values / values.sum(), outcome="outcome"):
    def update(p, values, row):
        return values + p.rate * (jnp.arange(2) == row["choice"]) * ((row[outcome] == 0) - values)

    return zoo.LearningRule({"rate": RATE}, lambda p: jnp.full(2, 0.5), predict, update)


def with_mind(mind):
    return zoo.Model.of(graphs.Agent(zoo.load("bandit").declaration, None, mind))


@pytest.mark.parametrize("make", [lambda: with_mind(Delta()), lambda: zoo.load("bandit").rival(delta_rule())])
def test_a_mind_and_a_rule_of_ones_own_simulate_and_fit(make):
    model = make()
    table, values, expected = model.simulate(trials=60), np.full(2, 0.5), []
    for choice, won in zip(1 * (table["choice"] == "right"), table["outcome"] == "win", strict=True):
        expected.append(0.99 * values[0] / values.sum() + 0.005)
        values[choice] += 0.3 * (won - values[choice])
    close(table["p_choice_left"], expected)
    check_simulated_is_fitted(model, table)


def test_a_run_has_labels():
    net = graphs.Network(steps=2)
    net.decision("go", ["stay", "leave"])
    net.chance("room", ["in", "out"], np.eye(2), parents=[previous("go")], first=first([1, 0]))
    net.chance("view", ["wall", "sky"], np.eye(2), parents=["room"], observed=True)
    net.utility("liking", [0, 1], parents=["view"])
    run = graphs.Agent(net, net, graphs.ExpectedUtility(2.0)).run(3, {"go": [["leave", None]] * 3})
    assert run["view"].sel(step=1).to_numpy().tolist() == ["sky"] * 3
    close(run["p_go"].sel(trial=2, step=0, go="leave"), softmax([0, 2])[1])


def edited(edit):
    return lambda: zoo.load("hint").variant(edit)


def rival(**changes):
    bandit = zoo.load("bandit")
    return lambda: bandit.rival(delta_rule(**changes)).log_likelihood(bandit.simulate(trials=5))


def asked(policy):
    return lambda: zoo.Model.of(zoo.Task(weather(2), [zoo.Choice(options=[0, 1], policy=policy)])).simulate(trials=2)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (edited(lambda agent: setattr(agent, "action_precision", 1)), "replace_mind"),
        (edited(lambda agent: agent.with_values(win=2)), "returns a new copy"),
        (edited(lambda agent: agent.beliefs.with_values(win=2)), "returns a new copy"),
        (lambda: weather().variant(lambda net: net.copy()), "returns a new copy"),
        (edited(lambda agent: agent.replace_mind(habits=True)), "graphs.Counts"),
        (edited(lambda agent: agent.replace_mind(action_precision="alpha")), "function of the parameters"),
        (edited(lambda agent: agent.replace_mind(action_precision=-1)), "not be negative"),
        (edited(lambda agent: agent.replace_mind(policy_prior={"hint_left": 2})), "takes numbers"),
        (edited(lambda agent: agent.remove_policies(["hint_left"])), "Did you mean 'hint_left'"),
        (lambda: weather().decision("go", [0, 1], recalls=["sky"]), "True or False"),
        (lambda: zoo.Rating("sky", noise="sd"), "function of the parameters"),
        (lambda: zoo.Rating("sky", noise=-1), "must be positive"),
        (lambda: zoo.load("bandit").simulate(design={"world_lapse": [0.5]}), "Unknown column 'world_lapse'"),
        (rival(outcome="outcom"), "Did you mean 'outcome'"),
        (rival(predict=lambda p, values, row, role: 2 * values), "do not sum to 1"),
        (lambda: with_mind(type("Typo", (Delta,), {"outcome": "reward"})()).simulate(), "Unknown name 'reward'"),
        (lambda: with_mind(type("Mute", (Delta,), {"respond": lambda *_: None})()).simulate(), "gave None"),
        (asked(lambda p, belief: [1, 0] if belief.probability("sky", "sun") > 0.5 else [0, 1]), "jnp.where"),
        (asked(lambda p, belief: [1.0, 1.0]), "sum to 1"),
        (lambda: zoo.Claim("1", "", "", 0.7, 0.6), "zoo.above"),
        (lambda: zoo.Panel("", "", "", zoo.line([1], [1])), "are a list"),
        (lambda: zoo.bars(["a", "b"], [1]), "a y for each x"),
    ],
)
def test_a_slip_is_named(attempt, message):
    with pytest.raises(ModelError, match=message):
        attempt()


def test_a_claim_says_how_many_runs_gave_no_number():
    claim = zoo.Claim("1", "", "", [0.7, np.nan, 0.8], zoo.above(0.5))
    assert (claim.verdict, claim.remarks) == ("not reproduced", "1 of 3 runs gave no number.")
