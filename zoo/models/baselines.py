"""Simple rivals. They have no graph: each is a state, a prediction and an update."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid, softmax
from jax.scipy.special import logit, ndtr

from graphs import Array, ModelError, Parameter
from zoo import Baseline, LearningRule, Role, Row, Task

RATE = Parameter(0.3, (0, 1), "learning rate", "α", free=True)


def _chance(task: Task) -> LearningRule:
    return LearningRule(
        {},
        lambda p: 0.0,
        lambda p, state, row, role: jnp.full(len(role.codes), 1 / len(role.codes)),
        lambda p, state, row: state,
    )


class Bandit:
    """A choice task as options and wins. With advice, the options are to follow it and to go against it."""

    def __init__(self, task: Task) -> None:
        responses = [role for role in task.roles if role.response]
        outcomes = [role for role in task.roles if role.name == "outcome"] or [
            role for role in task.roles if role.win is not None
        ]
        if len(responses) != 1 or responses[0].scale or len(outcomes) != 1 or not outcomes[0].codes:
            raise ModelError("it needs one choice a trial, and an outcome that is a win or a loss.")
        (self.choice,), (self.outcome,) = responses, outcomes
        if self.outcome.win is None:
            raise ModelError(f"say which code of '{self.outcome.name}' is the win, with zoo.Recorded(..., win=...).")
        self.options = len(self.choice.codes)
        self.advice = next((role for role in task.roles if role.name == "advice"), None)
        if self.advice and set(self.advice.codes) != set(self.choice.codes):
            raise ModelError("its advice must have the codes of the choice.")

    def offset(self, row: Row) -> Array | int:
        """The place of the advised option among the choices."""
        if self.advice is None:
            return 0
        return jnp.array([*map(self.choice.codes.index, self.advice.codes), 0])[row["advice"]]

    def taken(self, row: Row) -> tuple[Array, Array]:
        """Which option was taken, if the trial shows it, and whether it won."""
        choice, outcome = row[self.choice.name], row[self.outcome.name]
        is_taken = np.arange(self.options) == (choice - self.offset(row)) % self.options
        return (choice >= 0) & (outcome >= 0) & is_taken, outcome == self.outcome.codes.index(self.outcome.win)

    def as_choices(self, by_option: Array, row: Row) -> Array:
        return jnp.roll(by_option, self.offset(row))


def _win_stay_lose_shift(task: Task) -> LearningRule:
    bandit = Bandit(task)

    def update(p: Any, offered: Array, row: Row) -> Array:
        taken, won = bandit.taken(row)
        stay = jnp.where(won, p.win_stay, 1 - p.lose_shift)
        return jnp.where(taken.any(), jnp.where(taken, stay, (1 - stay) / (bandit.options - 1)), offered)

    parameters = {
        "win_stay": Parameter(0.9, (0, 1), "probability of repeating after a win", free=True),
        "lose_shift": Parameter(0.7, (0, 1), "probability of changing after a loss", free=True),
    }
    return LearningRule(
        parameters,
        lambda p: np.full(bandit.options, 1 / bandit.options),
        lambda p, offered, row, role: bandit.as_choices(offered, row),
        update,
    )


def _rescorla_wagner(task: Task) -> LearningRule:
    bandit = Bandit(task)

    def update(p: Any, worth: Array, row: Row) -> Array:
        taken, won = bandit.taken(row)
        return worth + p.learning_rate * taken * (won - worth)

    parameters = {
        "learning_rate": RATE,
        "inverse_temperature": Parameter(
            5.0, (0.1, 100), "how closely choices follow values", "β", free=True, log=True
        ),
    }
    return LearningRule(
        parameters,
        lambda p: np.full(bandit.options, 0.5),
        lambda p, worth, row, role: bandit.as_choices(softmax(p.inverse_temperature * worth), row),
        update,
    )


def watched(task: Task) -> Role:
    roles = {role.name: role for role in task.roles}
    if not all(role.scale for role in task.roles if role.response) or not roles.keys() & {"harm", "behaviour"}:
        raise ModelError("it needs ratings of someone's `harm` or `behaviour`.")
    return roles.get("harm") or roles["behaviour"]


def binned(mean: Array, sd: Array, role: Role, scale: Any = lambda edges: edges) -> Array:
    """A Gaussian's mass in each of a rating's bins, with open outer bins."""
    edges = (np.arange(len(role.codes) - 1) + 0.5) / (len(role.codes) - 1)
    return jnp.diff(ndtr((scale(edges) - mean) / sd), prepend=0.0, append=1.0)


def _running_average(task: Task) -> LearningRule:
    seen = watched(task)
    # Numbers have their own order, however they are listed.
    is_numeric = all(isinstance(code, int | float) for code in seen.codes)
    ranks = np.argsort(np.argsort(np.array(seen.codes))) if is_numeric else np.arange(len(seen.codes))
    levels = ranks / (len(seen.codes) - 1)

    def update(p: Any, average: Array, row: Row) -> Array:
        level = jnp.asarray(levels)[row[seen.name]]
        return average + p.learning_rate * (row[seen.name] >= 0) * (
            (1 - level if seen.name == "harm" else level) - average
        )

    parameters = {
        "learning_rate": RATE,
        "start": Parameter(0.5, (0, 1), "the first impression", free=True),
        "noise": Parameter(0.15, (0.02, 2), "SD of a rating, as a share of the scale", free=True, log=True),
    }
    return LearningRule(
        parameters, lambda p: p.start, lambda p, average, row, role: binned(average, p.noise, role), update
    )


def _hgf(task: Task) -> LearningRule:
    """A two-level Gaussian filter on the logit of the other's aversion to harm, with parameters for each block."""
    if (harm_role := watched(task)).name != "harm" or set(harm_role.codes) != {0, 1}:
        raise ModelError("it needs the role `harm`, with the codes 0 and 1.")
    blocks = ["_1", "_2"] if task.blocks else [""]

    def update(p: Any, belief: tuple[Array, Array], row: Row) -> tuple[Array, Array]:
        omega, beta = (
            jnp.where(row["block"] % 2, getattr(p, name + blocks[0]), getattr(p, name + blocks[-1]))
            for name in ("omega", "beta")
        )
        seen = (row["harm"] >= 0) & ~jnp.isnan(row.get("money", 0.0) + row.get("shocks", 0.0))
        money, shocks = (jnp.where(seen, row.get(name, 10.0), 0.0) for name in ("money", "shocks"))
        mean, variance = belief
        aversion = sigmoid(mean)
        harm, slope = (
            sigmoid(beta * ((1 - aversion) * money - aversion * shocks)),
            -beta * (money + shocks) * aversion * (1 - aversion),
        )
        variance = 1 / (1 / (variance + seen * jnp.exp(omega)) + slope**2 * harm * (1 - harm))
        return jnp.clip(mean + variance * slope * ((row["harm"] == harm_role.codes.index(1)) - harm), -5, 5), variance

    def cohort(rng: np.random.Generator, people: int) -> dict[str, Array]:
        omegas: dict[str, Array] = {f"omega{block}": rng.uniform(-5, -2, people) for block in blocks}
        return omegas | {f"beta{block}": np.exp(rng.uniform(np.log(0.2), np.log(1.5), people)) for block in blocks}

    parameters = {f"omega{block}": Parameter(-3.5, (-8, 1), "log volatility", "ω", free=True) for block in blocks}
    parameters |= {
        f"beta{block}": Parameter(0.5, (0.02, 5), "believed precision of the other's choices", "β", free=True, log=True)
        for block in blocks
    }
    return LearningRule(
        parameters,
        lambda p: (0.0, 0.35),
        lambda p, belief, row, role: binned(belief[0], jnp.sqrt(belief[1]), role, logit),
        update,
        cohort,
    )


chance = Baseline(_chance, "reversal")
win_stay_lose_shift = Baseline(_win_stay_lose_shift, "reversal")
rescorla_wagner = Baseline(_rescorla_wagner, "reversal")
running_average = Baseline(_running_average, "splitting")
hgf = Baseline(_hgf, "splitting")
