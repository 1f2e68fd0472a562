"""Assumed-density filtering (Minka 2001) on a state-space program, for one agent under JAX.

Each step is taken as exactly as quadrature allows, and its result is replaced by the Gaussian with the same moments.
What is linear and Gaussian given the rest goes through Kalman's equations, so a linear model needs no quadrature.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Float

from graphs.core.arrays import LONGEST_SUM, LONGEST_UNROLLED, Array, log, logsumexp, softmax, total
from graphs.core.errors import ModelError, check_count
from graphs.declare.parameters import Values
from graphs.declare.programs import Dynamics
from graphs.inference.continuous.axes import as_vector, by_site
from graphs.inference.continuous.belief import MOST_NAN, Update
from graphs.inference.continuous.cubature import adapted, standard_rule
from graphs.inference.continuous.gaussian_belief import TINY, GaussianBelief, Moments, merged, taken
from graphs.inference.continuous.gaussian_step import NOISE, PREVIOUS, Step, steps_of
from graphs.inference.method import Method

ROUNDING = 1e-13
"""A variance below this share of what it was before conditioning is 0."""


@dataclass(frozen=True)
class Gaussian(Method):
    """The assumed-density filter. For a scheme of your own, subclass it with a `name` and an `update`.

    Args:
        points: Of the quadrature, along each dimension in which a step is not linear.
    """

    name: ClassVar[str] = "gaussian"
    suits_like: ClassVar[str | None] = "gaussian"
    points: int | None = None

    def __post_init__(self) -> None:
        if self.points is not None:
            check_count("points", self.points, 200, least=3)

    def update(self, predicted: Moments, filtered: Moments) -> Moments:
        """The belief to keep about the state, from those before and after a step's readings by Bayes' rule."""
        return filtered

    @property
    def is_bayesian(self) -> bool:
        return type(self).update is Gaussian.update


class GaussianState(NamedTuple):
    belief: GaussianBelief


class Given(NamedTuple):
    """All that a step is computed from."""

    values: Values
    controls: Mapping[str, Array]
    readings: Mapping[str, Array]
    gaps: Mapping[str, Array]
    """Where the readings are missing. Filters that share these and the controls share their covariances."""


class Joint(NamedTuple):
    """Over the previous state and then the hidden sites, for a node of the quadrature or for all of them."""

    log_prior: Array
    predicted: Moments
    log_mass: Array
    filtered: Moments


def times(a: Array, b: Array) -> Array:
    """A matrix product, written out where it is small, since XLA is slow on a batch of small ones."""
    return (
        sum((a[:, [k]] * b[k] for k in range(len(b))), jnp.zeros((len(a), b.shape[1])))
        if len(b) <= LONGEST_SUM // 2
        else a @ b
    )


def conditioned(joint: Moments, readings: Array, present: Array) -> tuple[Moments, Array]:
    """On its last numbers, with their log density.

    The covariance takes them one at a time, so that any may be missing. The gains need no mean, so filters share them.
    """
    if not (count := len(readings)):
        return joint, jnp.zeros(())
    size, before = len(joint.mean) - count, jnp.diag(joint.covariance)

    def condition(state: tuple[Array, Array], entry: tuple) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (covariance, gains), (place, unit, is_present) = state, entry
        column, variance = covariance[place], covariance[place, place]
        variance = jnp.where(is_present & (variance > ROUNDING * before[place]), variance, jnp.inf)
        innovation = is_present * (unit - gains[place])
        gain = column[:, None] / variance
        return (covariance - gain * column, gains + gain * innovation), (innovation, variance)

    start: Any = joint.covariance, jnp.zeros((size + count, count))
    entries = (size + np.arange(count), np.eye(count), present)
    (covariance, gains), (innovations, variances) = jax.lax.scan(
        condition, start, entries, unroll=count <= LONGEST_UNROLLED
    )
    errors = jnp.where(present, readings - joint.mean[size:], 0.0)
    # A reading with no variance left must be what was expected.
    is_spread = jnp.isfinite(variances)
    precisions = jnp.where(is_spread, 1 / variances, 1 / (ROUNDING * (1 + before[size:])))
    log_constant = jnp.log(jnp.where(is_spread, 2 * np.pi * variances, 1.0)).sum()
    log_density = -(total((innovations @ errors) ** 2 * precisions, 0) + log_constant) / 2
    is_impossible = (present & ~is_spread).any() & (log_density < -1 / ROUNDING**0.5)
    log_density = jnp.where(is_impossible, -jnp.inf, log_density)
    return Moments(joint.mean[:size] + gains[:size] @ errors, covariance[:size, :size]), log_density


def factored(covariance: Array, places: np.ndarray) -> tuple[Float[Array, "number place"], Array]:
    """How a Gaussian follows standard normal numbers that settle these places, and the covariance that remains."""
    before = jnp.diag(covariance)

    def eliminate(remaining: Array, place: Array) -> tuple[Array, Array]:
        is_spread = remaining[place, place] > ROUNDING * before[place]
        column = is_spread * remaining[place] / jnp.sqrt(jnp.where(is_spread, remaining[place, place], 1.0))
        return remaining - jnp.outer(column, column), column

    if not len(places):
        return jnp.zeros((len(covariance), 0)), covariance
    remaining, columns = jax.lax.scan(eliminate, covariance, places, unroll=len(places) <= LONGEST_SUM)
    is_free = ~np.isin(np.arange(len(covariance)), places)
    return columns.T, remaining * np.outer(is_free, is_free)


class Transition:
    """A step from one Gaussian, with its discrete sites at one joint state."""

    def __init__(self, step: Step, given: Given, before: Moments, discrete: tuple[Any, Any]) -> None:
        self.step, self.given, self.before, self.discrete = step, given, before, discrete
        places = step.before.places(name for kind, name in step.curved if kind == PREVIOUS)
        self.columns, self.remaining = factored(before.covariance, places)

    def at(self, node: Float[Array, " axis"]) -> Joint:
        step, given, known = self.step, self.given, self.columns.shape[1]
        previous = self.before.mean + (self.columns * node[:known]).sum(1) if known else self.before.mean
        curved, linear = (
            {block: step.shapes[block] for block in blocks if block[0] == NOISE}
            for blocks in (step.curved, step.linear)
        )
        p = step.dynamics.reader(given.values, given.controls)

        def outcome_of(previous: Array, noise: Array) -> Any:
            blocks = {(PREVIOUS, name): own for name, own in by_site(step.before.shapes, previous).items()}
            blocks |= by_site(curved, node[known:]) | by_site(linear, noise)  # type: ignore[arg-type]
            return step(p, blocks, *self.discrete, given.readings)

        zeros = jnp.zeros(step.size(list(linear)))
        found = outcome_of(previous, zeros)
        mean = jnp.concatenate([previous, found.hidden, found.expected])
        log_mass = found.log_prior + found.log_likelihood
        if not step.linear:
            return Joint(found.log_prior, Moments(mean, None), log_mass, Moments(mean, None))  # type: ignore[arg-type]

        moving = step.before.places(name for kind, name in step.linear if kind == PREVIOUS)

        def moved(shift: Array) -> tuple[Array, Array]:
            # The slopes are the same everywhere, and at 0 they do not depend on the readings so far.
            own = previous * ~np.isin(np.arange(len(previous)), moving) if known else jnp.zeros(len(previous))
            own = own.at[moving].set(shift[: len(moving)])
            outcome = outcome_of(own, shift[len(moving) :])
            return jnp.concatenate([own, outcome.hidden, outcome.expected]), outcome.noise

        slopes, noise = jax.jacfwd(moved, has_aux=True)(jnp.zeros(len(moving) + len(zeros)))
        sources = block_diag(self.remaining[moving][:, moving], jnp.eye(len(zeros)))
        size = len(mean) - len(noise)
        joint = Moments(mean, times(times(slopes, sources), slopes.T) + block_diag(jnp.zeros((size, size)), noise))
        readings, gaps = (as_vector([own[name] for name in step.gaussian]) for own in (given.readings, given.gaps))
        filtered, log_density = conditioned(joint, readings, gaps == 0)
        return Joint(found.log_prior, taken(joint, slice(size)), log_mass + log_density, filtered)

    def on(self, nodes: Array) -> tuple[Joint, Array]:
        """With no weight for a node that gives NaN, and which those are."""
        joint = jax.vmap(self.at)(nodes)
        is_faulty = jnp.isnan(joint.log_mass) | jnp.isnan(joint.filtered.mean).any(1)
        log_prior, log_mass = (jnp.where(is_faulty, -jnp.inf, own) for own in (joint.log_prior, joint.log_mass))
        return joint._replace(log_prior=log_prior, log_mass=log_mass), is_faulty

    def integrated(self, points: int | None) -> tuple[Joint, dict[str, Array]]:
        rule = standard_rule(self.step.size(self.step.curved), points)
        if not rule.nodes.size:
            joint = self.at(jnp.zeros(0))
            if joint.predicted.covariance is None:
                certain = Moments(joint.predicted.mean, jnp.zeros((len(joint.predicted.mean),) * 2))
                joint = joint._replace(predicted=certain, filtered=certain)
            return joint, {
                "converged": jnp.ones((), bool),
                "nan": 1.0
                * jnp.isnan(
                    joint.log_mass + total(joint.predicted.mean, 0) if joint.predicted.mean.size else joint.log_mass
                ),
            }
        prior, is_faulty = self.on(rule.nodes)
        steady = Transition(self.step, *jax.lax.stop_gradient((self.given, self.before, self.discrete)))
        moved, converged = adapted(
            rule, lambda nodes: steady.on(nodes)[0].log_mass, jax.lax.stop_gradient(prior.log_mass)
        )
        posterior, _ = self.on(moved.nodes)
        log_priors, log_masses = rule.log_weights + prior.log_prior, moved.log_weights + posterior.log_mass
        joint = Joint(
            logsumexp(log_priors, 0),
            merged(softmax(log_priors), prior.predicted),
            logsumexp(log_masses, 0),
            merged(softmax(log_masses), posterior.filtered),
        )
        return joint, {"converged": converged, "nan": np.exp(rule.log_weights) @ is_faulty}


def grouped(
    weights: Float[Array, " part"], parts: Moments, members: Float[Array, "group part"]
) -> tuple[Array, Moments]:
    """Each group's weight and Gaussian."""
    if members.shape == (1, 1):
        return jnp.ones(1), parts
    return members @ weights, jax.vmap(lambda own: merged(own * weights, parts))(members)


class Pairs(NamedTuple):
    """One Gaussian for each previous discrete state and each present one, over both continuous states."""

    weights: Float[Array, " pair"]
    moments: Moments


class GaussianFilter:
    """`settings` lists the controls among which a missing choice is mixed, if one can be missing."""

    def __init__(
        self, dynamics: Dynamics, scheme: Gaussian, values: Values, settings: Sequence[Mapping[str, Array]] = ()
    ) -> None:
        self.values, self.settings = values, settings
        self.scheme = scheme.at(values).arranged(lambda by_agent: by_agent[..., 0])
        self.first, self.step = steps_of(dynamics, values)
        state, hidden = self.step.state, self.step.hidden
        self.state_places = hidden.places(state.shapes)
        self.of_previous = np.eye(state.components).repeat(hidden.components, axis=1)
        self.of_hidden = np.tile(np.eye(hidden.components), state.components)
        self.of_state = self.members(hidden.discrete, hidden.components)

    def members(self, values: Mapping[str, Array], count: int) -> Float[Array, "state part"]:
        """Which joint discrete state each of these values of the sites is."""
        members: Array = np.ones((self.step.state.components, count))
        for name, states in self.step.state.discrete.items():
            members = members * (states[:, None] == values[name]).reshape(*members.shape, -1).all(-1)
        return members

    def pairs(self, step: Step, given: Given, before: Moments) -> tuple[Joint, dict[str, Array]]:
        def pair(moments: Moments, earlier: Any, chosen: Any) -> tuple[Joint, dict[str, Array]]:
            return Transition(step, given, moments, (earlier, chosen)).integrated(self.scheme.points)

        for_each_choice = jax.vmap(pair, (None, None, 0), axis_size=step.choices.components)
        found = jax.vmap(for_each_choice, (0, 0, None))(before, step.before.discrete, step.choices.discrete)
        return jax.tree.map(lambda leaf: leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:]), found)

    def start(self, key: Array) -> GaussianState:
        first, nothing = self.first, Moments(jnp.zeros((1, 0)), jnp.zeros((1, 0, 0)))
        joint, _ = self.pairs(first, Given(self.values, {}, {}, {}), nothing)
        zeros, p = (
            {block: jnp.zeros(shape) for block, shape in first.shapes.items()},
            first.dynamics.reader(self.values),
        )
        count = first.choices.components
        discrete = jax.vmap(lambda own: first(p, zeros, {}, own, {}).discrete, axis_size=count)(first.choices.discrete)
        weights, moments = grouped(softmax(joint.log_prior), joint.predicted, self.members(discrete, count))
        return GaussianState(GaussianBelief(weights, moments, first.state))

    def about_hidden(self, pairs: Pairs) -> GaussianBelief:
        present = taken(pairs.moments, slice(self.step.state.size, None))
        return GaussianBelief(*grouped(pairs.weights, present, self.of_hidden), self.step.hidden)

    def about_state(self, hidden: GaussianBelief) -> GaussianBelief:
        return GaussianBelief(
            *grouped(hidden.weights, taken(hidden.moments, self.state_places), self.of_state), self.step.state
        )

    def revised(self, predicted: GaussianBelief, filtered: GaussianBelief) -> GaussianBelief:
        places, (mean, covariance) = self.state_places, map(jnp.asarray, filtered.moments)
        own = Moments(*jax.vmap(self.scheme.update)(taken(predicted.moments, places), taken(filtered.moments, places)))
        if [part.shape[1:] for part in own] != [(len(places),), (len(places),) * 2]:
            raise ModelError(f"`update` of '{self.scheme.name}' must give graphs.Moments of the shapes that it gets.")
        moments = Moments(
            mean.at[:, places].set(own.mean), covariance.at[:, places[:, None], places].set(own.covariance)
        )
        return replace(filtered, moments=moments)

    def advance(
        self,
        current: GaussianState,
        controls: Mapping[str, Array],
        mix: Float[Array, " setting"],
        readings: Mapping[str, Array],
        key: Array | None,
        gaps: Mapping[str, Array] | None = None,
    ) -> tuple[GaussianState, Update]:
        sites = self.step.dynamics.sites[1]
        readings = {
            name: jnp.broadcast_to(jnp.asarray(own, float), sites[name].shape) for name, own in readings.items()
        }
        gaps = jax.tree.map(jnp.isnan, readings) if gaps is None else gaps
        log_before = log(current.belief.weights).repeat(self.step.hidden.components)

        def under(own_controls: Mapping[str, Array]) -> tuple[Joint, dict[str, Array]]:
            return self.pairs(self.step, Given(self.values, own_controls, readings, gaps), current.belief.moments)

        if len(self.settings) > 1:
            joint, health = mixed(log(mix), *jax.vmap(under)(jax.tree.map(lambda *own: jnp.stack(own), *self.settings)))
        else:
            joint, health = under(controls)
        pairs = Pairs(softmax(log_before + joint.log_mass), joint.filtered)
        predicted = self.about_hidden(Pairs(softmax(log_before + joint.log_prior), joint.predicted))
        filtered = self.about_hidden(pairs)
        filtered = filtered if self.scheme.is_bayesian else self.revised(predicted, filtered)

        share = total(jnp.exp(log_before) * health["nan"], 0) / self.step.hidden.components
        converged, health = jnp.all(health["converged"]), {"nan": share}
        log_predictive = logsumexp(log_before + joint.log_mass, 0) if len(log_before) > 1 else joint.log_mass[0]
        log_predictive = jnp.where(share > MOST_NAN, jnp.nan, log_predictive)
        if self.step.curved:
            health["converged"] = converged
            spoiled = filtered.moments.mean + jnp.where(jnp.isfinite(log_predictive), 0.0, jnp.nan)
            filtered = replace(filtered, moments=filtered.moments._replace(mean=spoiled))
        return GaussianState(self.about_state(filtered)), Update(predicted, filtered, log_predictive, health, pairs)

    def retreat(self, later: Pairs, earlier: Pairs) -> Pairs:
        """Smoothed pairs one step back, by Rauch, Tung and Striebel's rule, and Kim's where there are several."""
        size = self.step.state.size
        weights, states = grouped(later.weights, taken(later.moments, slice(size)), self.of_previous)
        members, places = self.of_state @ self.of_hidden, size + self.state_places

        def smoothed(own: Moments, state: Moments) -> Moments:
            known = taken(own, places)
            scales = 1 / jnp.sqrt(jnp.maximum(jnp.diag(known.covariance), TINY**0.5))
            inverse = (
                jnp.linalg.pinv(known.covariance * jnp.outer(scales, scales), ROUNDING, hermitian=True)
                if size
                else known.covariance
            )
            gain = own.covariance[:, places] @ (inverse * jnp.outer(scales, scales))
            covariance = own.covariance + gain @ (state.covariance - known.covariance) @ gain.T
            return Moments(own.mean + gain @ (state.mean - known.mean), covariance)

        ratios = weights / jnp.maximum(members @ earlier.weights, TINY)
        by_pair = jax.tree.map(lambda leaf: leaf[members.argmax(0)], states)
        return Pairs(earlier.weights * (ratios @ members), jax.vmap(smoothed)(earlier.moments, by_pair))


def mixed(log_shares: Array, joint: Joint, health: dict[str, Array]) -> tuple[Joint, dict[str, Array]]:
    """Over the first axis, which holds the settings of the controls."""
    log_priors, log_masses = (own + log_shares[:, None] for own in (joint.log_prior, joint.log_mass))
    merge = jax.vmap(lambda logs, parts: merged(softmax(logs), parts), 1)
    both = Joint(
        logsumexp(log_priors, 0),
        merge(log_priors, joint.predicted),
        logsumexp(log_masses, 0),
        merge(log_masses, joint.filtered),
    )
    is_unused = (log_shares == -jnp.inf)[:, None]
    return both, {"converged": (health["converged"] | is_unused).all(0), "nan": jnp.exp(log_shares) @ health["nan"]}
