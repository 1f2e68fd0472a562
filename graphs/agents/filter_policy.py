"""A mind that filters a continuous state, and acts by a policy on its belief."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from graphs.agents.noise import key_from
from graphs.agents.protocol import Context, Mind, Seen
from graphs.agents.records import Given
from graphs.core.arrays import Array
from graphs.core.errors import UnsettledError
from graphs.declare.parameters import Reader
from graphs.declare.programs import Dynamics
from graphs.inference.belief import Policy
from graphs.inference.continuous.axes import dimensions
from graphs.inference.continuous.belief import Update
from graphs.inference.continuous.gaussian_filter import Gaussian, GaussianFilter
from graphs.inference.continuous.gaussian_step import is_linear
from graphs.inference.continuous.grid_filter import Grid, GridFilter, Span, cells_along, even_axes
from graphs.inference.continuous.particle_filter import ParticleFilter
from graphs.inference.continuous.state_space import engine_for, filters
from graphs.inference.discrete.sampling import Particles
from graphs.inference.resampling import FEW_PARTICLES

MOST_AT_EDGE = 1e-4
REACH_IN_SDS, LEAST_REACH = 5.5, 1e-6
MOST_UNSETTLED = 0.1
PILOT = Particles(500)
CELLS_BY_DIMENSIONS = {1: 400, 2: 40}
"""Fewer than a single query uses, since a fit runs the filter thousands of times."""


class Prepared(NamedTuple):
    span: Span | None
    engine: Any
    """The filter, unless its kernels change from trial to trial."""


def is_settled(update: Update) -> Array:
    health = update.health
    if "ess" in health:
        return jnp.minimum(health["ess"], health["distinct"]) >= FEW_PARTICLES
    if "edge_mass" not in health:
        return health.get("converged", jnp.ones((), bool))
    return (health["edge_mass"] < MOST_AT_EDGE) & ~health["coarse"]


def refuse_unsettled(scheme: Any, settled: Array) -> None:
    """An agent's grid cannot be refined while it runs, so `exact` refuses a run on which it is often in doubt."""
    if isinstance(scheme, Grid) and (share := 1 - np.mean(settled)) > MOST_UNSETTLED:
        raise UnsettledError(
            f"'exact' cannot settle on this model: its grid is too coarse or too short on {share:.0%} of trials. Give "
            "it more `cells` or another `span`, or use the method 'gaussian' or 'particles'."
        )


@dataclass(frozen=True, eq=False)
class FilterPolicy(Mind):
    """Without a `control` it only watches. `span` gives each continuous site's range for the grid."""

    control: str | None = None
    options: Sequence[float] = ()
    policy: Policy | None = None
    span: Callable[[Reader], Span] | None = None

    def methods(self, beliefs: Dynamics) -> Mapping[str, Any]:
        """Particles come first, unless the Kalman filter is exact."""
        suitable = filters(beliefs)
        first = "exact" if is_linear(beliefs, beliefs.example) else "particles"
        return {first: suitable[first]} | suitable

    def batch_sizes(self, beliefs: Dynamics) -> tuple[int, int]:
        return (256, 64) if is_linear(beliefs, beliefs.example) else (50, 4)

    def controls(self, context: Context, option: Array | int) -> dict[str, Array]:
        inputs = {name: series[0, 0] for name, series in context.inputs.items() if name in context.beliefs.controls}
        return inputs | ({self.control: jnp.asarray(self.options, float)[option]} if self.control else {})

    def make_engine(self, context: Context, span: Span | None) -> Any:
        settings = [self.controls(context, option) for option in range(max(len(self.options), 1))]
        dynamics, values = context.beliefs, context.values
        scheme = engine_for(dynamics, context.scheme, values)
        if isinstance(scheme, Gaussian):
            return GaussianFilter(dynamics, scheme, values, settings if self.control in context.gaps else ())
        if isinstance(scheme, Particles):
            return ParticleFilter(dynamics, scheme, values)
        count = cells_along(Grid(scheme.cells or CELLS_BY_DIMENSIONS.get(dimensions(dynamics.state))), dynamics.state)
        return GridFilter(dynamics, values, even_axes(dynamics.state, count, span or {}), settings)

    def engine(self, context: Context) -> Any:
        if "engine" not in context.constants:
            context.constants["engine"] = context.prepared.engine or self.make_engine(context, context.prepared.span)
        return context.constants["engine"]

    def prepare(self, context: Context, given: Given) -> Prepared:
        span = None
        if isinstance(engine_for(context.beliefs, context.scheme, context.values), Grid):
            span = self.span(context.p) if self.span else self.pilot_span(context, given)
        return Prepared(span, self.make_engine(context, span) if self.is_steady(context) else None)

    def is_steady(self, context: Context) -> bool:
        """Whether one filter serves for all trials. The settings of `gaussian` may read any parameter."""
        if not context.varies:
            return True
        if not isinstance(context.scheme, Grid | Particles):
            return False
        return {*context.beliefs.controls, *context.beliefs.parameters_read(context.values)}.isdisjoint(context.varies)

    def pilot_span(self, context: Context, given: Given) -> Span:
        """Where a small particle filter finds the state, on the readings that are given, with room to spare.

        Where the choices are still open, it runs once for each option, always taken.
        """
        dynamics: Dynamics = context.beliefs
        values = jax.lax.stop_gradient(context.values)
        continuous = [name for name, site in dynamics.state.items() if not site.discrete]
        start = ParticleFilter(dynamics, PILOT, values).start(jax.random.key(0))

        def reach(belief: Any) -> dict[str, tuple[Array, Array]]:
            margins = {name: REACH_IN_SDS * jnp.sqrt(belief.variance(name)) + LEAST_REACH for name in continuous}
            return {name: (belief.mean(name) - margin, belief.mean(name) + margin) for name, margin in margins.items()}

        def pilot(usual_option: Array) -> Any:
            def advance(state: Any, trial: tuple[Given, Array]) -> tuple[Any, Any]:
                now, number = trial
                known = {name: series[0, 0] for name, series in now.states.items()}
                state = jax.tree.map(lambda fresh, kept: jnp.where(now.resets[0, 0], fresh, kept), start, state)
                option = known.get(self.control or "", -1)
                controls = self.controls(context, jnp.where(option >= 0, option, usual_option))
                for name in controls.keys() & known.keys() - {self.control}:
                    controls[name] = jnp.where(jnp.isnan(known[name]), controls[name], known[name])
                readings = {name: known.get(name, np.nan) for name in dynamics.observed}
                engine = ParticleFilter(dynamics, PILOT, values.vary(**{n: s[0] for n, s in now.parameters.items()}))
                state, update = engine.advance(state, controls, np.zeros(0), readings, jax.random.key(number))
                return state, [reach(update.predicted), reach(update.filtered)]

            return jax.lax.scan(advance, start, (given, 1 + np.arange(len(given.resets))))[1]

        reaches = jax.vmap(pilot)(np.arange(max(len(self.options), 1)))
        span = reach(start.belief)
        for name, (low, high) in span.items():
            lows, highs = (jnp.concatenate([found[name][side] for found in reaches]) for side in (0, 1))
            span[name] = jnp.fmin(low, jnp.nanmin(lows, (0, 1))), jnp.fmax(high, jnp.nanmax(highs, (0, 1)))
        return span

    def start(self, context: Context) -> Any:
        return self.engine(context).start(key_from(context.uniform[0]))

    def advance(self, context: Context, state: Any, seen: Seen) -> tuple[Any, Update]:
        option: Array | int = 0
        mix = jnp.ones(1)
        if self.control:
            # A choice that is missing from the record is each option, as probable as the policy made it.
            option = seen[self.control]
            mix = jnp.where(
                option >= 0, np.arange(len(self.options)) == option, self.respond(context, state, self.control)
            )
        readings = {name: seen.get(name, np.nan) for name in context.beliefs.observed}
        key = key_from(context.uniform[0])
        return self.engine(context).advance(state, self.controls(context, option), mix, readings, key)

    def observe(self, context: Context, state: Any, seen: Seen) -> Any:
        if not context.closing:
            return state
        state, update = self.advance(context, state, seen)
        for name in context.beliefs.state:
            context.record(f"mean_{name}", update.filtered.mean(name))
            context.record(f"sd_{name}", jnp.sqrt(update.filtered.variance(name)))
            context.record(f"predicted_{name}", update.predicted.mean(name))
            context.record(f"uncertainty_{name}", jnp.sqrt(update.predicted.variance(name)))
        context.record("surprise", -update.log_predictive)
        context.record("settled", is_settled(update))
        return state

    def respond(self, context: Context, state: Any, decision: str) -> Array:
        assert self.policy
        return jnp.asarray(self.policy(context.p, state.belief))

    def report(self, context: Context, state: Any, policy: Policy) -> Array:
        """Before a step the belief is the prediction for it, unless that waits on a choice."""
        belief = state.belief if context.closing or self.control else self.advance(context, state, {})[1].predicted
        return jnp.asarray(policy(context.p, belief))

    def reported(self, beliefs: Dynamics) -> Sequence[str]:
        single = [name for name, site in beliefs.state.items() if not site.shape]
        return [f"{kind}_{name}" for name in single for kind in ("mean", "sd")]

    def regressors(self, beliefs: Dynamics) -> Sequence[str]:
        single = [name for name, site in beliefs.state.items() if not site.shape]
        return [*(f"predicted_{name}" for name in single), "surprise", *(f"uncertainty_{name}" for name in single)]
