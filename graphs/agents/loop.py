"""The one trial loop, over steps and over trials. It runs on NumPy, or under JAX if what it is given is traced."""

import operator
from collections.abc import Collection, Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from graphs.agents.noise import Noise
from graphs.agents.protocol import Context
from graphs.agents.records import Episode, Given, Intervention, for_each_agent
from graphs.agents.setup import Setup, mind_stream
from graphs.agents.step import Progress, Step, missing, with_agent_axis
from graphs.agents.world import PREFIX, States, is_given
from graphs.core.arrays import LONGEST_UNROLLED, Array, at, choose, namespace, stack, to_numpy
from graphs.core.errors import ModelError, listing, unknown
from graphs.declare.parameters import Values, untraceable


def first_scanned(setup: Setup, context: Context) -> int:
    """The step from which one compiled step serves for all. The earlier ones are written out."""
    if context.xp is np or context.steps == 1 or not setup.mind.scans(context):
        return context.steps
    if not setup.mind.scans_first_step:
        return 1 if context.steps > LONGEST_UNROLLED else context.steps
    decided: list[str] = []
    for names in (*setup.rounds, ()):
        if set(setup.world.due(True, decided)) != set(setup.world.due(False, decided)):
            return 1
        decided += names
    return 0 if all(map(setup.world.repeats, setup.world.states)) else 1


def by_column(setup: Setup, scanned: Mapping[str, Array], start: int) -> dict[str, Array]:
    """Each response's probabilities, from those of its question at every step from `start` on."""
    columns = {}
    for question in setup.questions:
        for response in question if question[0].column in scanned else ():
            series = scanned[question[0].column]
            if response.step is None:
                columns[response.column] = series
            elif response.step >= start:
                columns[response.column] = series[response.step - start][None]
    return columns


def run_trial(
    setup: Setup, context: Context, memory: Any, lasting: States, given: Given, noise: Noise | None
) -> tuple[Any, States, Episode]:
    """One trial: the mind's state and the world's for the next, and all that happened."""
    mind, xp = setup.mind, context.xp
    sampler = None if noise is None else setup.world.sampler(context.values, context.inputs)
    changing = [name for name in context.inputs if name not in setup.inputs]
    start, stream = first_scanned(setup, context), mind_stream(context.scheme)

    def run_step(progress: Progress, step: Any) -> tuple[Progress, Any]:
        values = context.values.vary(**{name: at(context.inputs[name], step) for name in changing})
        uniform = noise[stream][step] if noise and stream in noise else context.uniform
        first = False if isinstance(step, jax.Array) and start > 0 else step == 0
        at_step = replace(context, values=values, step=step, first=first, uniform=uniform, records={})
        return Step(setup, at_step, progress, given, noise, sampler).run()

    def scanned_step(before: Progress, step: Any) -> tuple[Progress, Any]:
        after, outputs = run_step(before, step)
        happened = {name: value.astype(before.happened[name].dtype) for name, value in after.happened.items()}
        return after._replace(happened=happened), outputs

    progress, parts = Progress(mind.begin(context, memory), lasting, np.ones(1, bool)), []
    for step in range(start):
        progress, outputs = run_step(progress, step)
        parts.append(jax.tree.map(lambda array: array[None], outputs))
    if start == 0:
        names = (*setup.world.states, *(report.node for report in setup.reports))
        nothing: States = {name: missing(setup, name) for name in names}
        progress = Progress(progress.state, *for_each_agent((nothing, progress.running), context.agents))
    if start < context.steps:
        progress, outputs = jax.lax.scan(scanned_step, progress, np.arange(start, context.steps))
        parts.append(outputs | {"responses": by_column(setup, outputs["responses"], start)})

    def joined(group: str) -> dict[str, Array]:
        names = dict.fromkeys(name for part in parts for name in part[group])
        return {name: xp.concatenate([part[group][name] for part in parts if name in part[group]]) for name in names}

    states, by_step = joined("states"), joined("by_step")
    choices = {name: series[: setup.moves.get(name)] for name, series in joined("choices").items()}
    seen = {name: states[name] for name in (*setup.visible, *setup.decisions)}
    closed = replace(context, step=context.steps - 1, first=False, closing=True, records={}, by_step=by_step, seen=seen)
    memory = mind.learn(closed, progress.state)

    by_trial = closed.records if mind.batched else with_agent_axis(closed.records)
    own_fields = by_trial if mind.batched else {}  # a user's records stay columns, whatever their names
    beliefs, precision = own_fields.pop("beliefs", {}), own_fields.pop("precisions", None)
    detail, counts = own_fields.pop("detail", {}), own_fields.pop("memory", {})
    by_step = {name: series for name, series in by_step.items() if not name.startswith("(")}
    episode = Episode(states, choices, joined("responses"), by_step, by_trial, beliefs, precision, detail, counts, {})
    return memory, {name: progress.happened[name] for name in lasting}, episode


def trial_inputs(setup: Setup, steps: int, given: Given, xp: ModuleType = jnp) -> dict[str, Float[Array, "step agent"]]:
    """The inputs, with their defaults where they are not given, and the parameters that change within the trial."""
    inputs = {name: xp.asarray(np.resize(default, steps)[:, None]) for name, default in setup.inputs.items()}
    for name in inputs.keys() & given.states.keys():
        inputs[name] = xp.where(is_given(given.states[name]), given.states[name], inputs[name])
    return inputs | {name: series for name, series in given.parameters.items() if len(series) > 1}


def usual_value(values: Values, name: str) -> Array:
    """The world's side of a parameter that has not been separated has the shared value."""
    return values(lambda p: getattr(p, name if name in values.shared | values.varying else name.removeprefix(PREFIX)))


def intervened(values: Values, intervention: Intervention, is_active: Array) -> Values:
    def changed(name: str, new: Any) -> Array:
        return choose(is_active, values(new), usual_value(values, name))

    return values.vary(**{name: changed(name, new) for name, new in intervention.changes.items()})


def starting_state(setup: Setup, context: Context) -> Any:
    state = setup.mind.start(context)
    if setup.mind.batched:
        return for_each_agent(state, context.agents, context.xp)
    return jax.tree.map(lambda leaf: leaf if isinstance(leaf, jax.Array) else jnp.asarray(leaf, float), state)


def like(state: Any, start: Any, xp: ModuleType) -> Any:
    """A learned state in the types of the starting one, which it must match."""
    shapes = [jax.tree.map(np.shape, tree) for tree in (state, start)]
    if shapes[0] != shapes[1]:
        raise ModelError(f"After a trial the mind's state has the shapes {shapes[0]}, but it started with {shapes[1]}.")
    if any(
        jnp.result_type(new, old) != old.dtype for new, old in zip(*map(jax.tree.leaves, (state, start)), strict=True)
    ):
        raise ModelError("The mind's state starts as whole numbers, but later holds fractions. Start it as floats.")
    return jax.tree.map(lambda new, old: xp.asarray(new, old.dtype), state, start)


def measured(setup: Setup, episode: Episode, xp: ModuleType) -> dict[str, Array]:
    if setup.measures is None:
        return {}
    if xp is jnp:
        return dict(setup.measures(episode))
    # They are written for JAX arrays, whose operations would otherwise be compiled one by one.
    return to_numpy(dict(jax.jit(setup.measures)(episode)))


def run_batch(
    setup: Setup, scheme: Any, values: Values, given: Given, noise: Noise | None, wanted: Collection[str] | None
) -> Episode:
    mind, (_, steps, agents) = setup.mind, given.resets.shape
    xp = namespace(given.resets)
    interventions = [intervention for intervention in setup.interventions if values.option(intervention.when)]
    changing = {name for name, series in given.parameters.items() if series.shape[1] > 1}
    if both := changing & {name for intervention in interventions for name in intervention.changes}:
        raise ModelError(f"An intervention sets {listing(sorted(both))}, so it cannot also change within a trial.")

    first_given, first_noise = jax.tree.map(lambda array: array[0], (given, noise))
    varies = {*given.parameters, *(setup.inputs.keys() & given.states.keys())}
    varies |= {name for intervention in interventions for name in intervention.changes}
    inputs = trial_inputs(setup, steps, first_given, xp)
    usual = Context(setup.beliefs, scheme, setup.parameters, values, setup.world.states, steps, agents, inputs)
    usual = replace(usual, gaps=given.gaps, varies=varies, wanted=None if setup.measures else wanted)
    usual = replace(usual, regressors=wanted or (), xp=xp)
    if first_noise and not mind.batched:
        usual = replace(usual, uniform=1 - first_noise[mind_stream(scheme)][0])
    usual = replace(usual, prepared=mind.prepare(usual, given))
    initial = starting_state(setup, usual)

    def fresh_world(now: Values, trial_noise: Noise | None) -> States:
        return setup.world.start(now, {name: series[0] for name, series in trial_noise.items()}) if trial_noise else {}

    def trial(carried: tuple[Any, States, list[Array]], this: tuple[Given, Noise | None]) -> tuple[Any, Episode]:
        (memory, lasting, tallies), (trial_given, trial_noise) = carried, this
        now = values.vary(**{name: series[0] for name, series in trial_given.parameters.items()})
        context = replace(usual, values=now, inputs=trial_inputs(setup, steps, trial_given, xp))

        reset = trial_given.resets[0] if mind.batched else trial_given.resets[0, 0]
        fresh = starting_state(setup, replace(context, constants={})) if given.parameters else initial
        memory, lasting = jax.tree.map(
            lambda new, kept: xp.where(reset, new, kept), (fresh, fresh_world(now, trial_noise)), (memory, lasting)
        )

        active = [tally >= now(intervention.after) for tally, intervention in zip(tallies, interventions, strict=True)]
        for is_active, intervention in zip(active, interventions, strict=True):
            now = intervened(now, intervention, is_active)
        context = replace(context, values=now, constants={})
        memory, lasting, episode = run_trial(setup, context, memory, lasting, trial_given, trial_noise)

        measures = measured(setup, episode, xp)
        for name in (own.counting for own in interventions if own.counting and own.counting not in measures):
            raise unknown("measure", name, measures, "for an intervention to count")
        counted = [measures[own.counting] if own.counting else 1 for own in interventions]
        tallies = [tally + count for tally, count in zip(tallies, counted, strict=True)]
        measures |= {"intervened": xp.stack(active).any(0)} if active else {}
        episode = for_each_agent(episode._replace(measures=measures), agents, xp)
        if mind.batched:
            memory = for_each_agent(memory, agents, xp)
        return (like(memory, initial, xp), lasting, tallies), episode

    carried: Any = initial, fresh_world(values, first_noise), [xp.zeros(agents) for _ in interventions]
    if xp is jnp:
        return jax.lax.scan(trial, carried, (given, noise))[1]
    episodes = []
    with np.errstate(all="ignore"):  # as under JAX
        for number in range(len(given.resets)):
            carried, episode = trial(carried, jax.tree.map(operator.itemgetter(number), (given, noise)))
            episodes.append(episode)
    return stack(episodes)


def run(
    setup: Setup,
    scheme: Any,
    values: Values,
    given: Given,
    noise: Noise | None = None,
    wanted: Collection[str] | None = None,
) -> Episode:
    """Run trials for a batch of agents. Every array of the result gains a first axis for the trial.

    `wanted` names the records that will be read, so that a mind can skip tracing the rest.
    """
    xp = namespace(given.resets) if setup.mind.batched else jnp
    parameters = {
        name: xp.where(xp.isnan(series), usual_value(values, name), series) for name, series in given.parameters.items()
    }
    is_first = np.arange(len(given.resets))[:, None, None] == 0
    given = given._replace(resets=xp.asarray(given.resets) | is_first, parameters=parameters)
    if setup.mind.batched:
        return run_batch(setup, scheme, values, given, noise, wanted)

    def one_agent(arrays: tuple[Mapping[str, Array], Given, Noise | None]) -> Episode:
        varying, own_given, own_noise = with_agent_axis(arrays)
        episodes = run_batch(setup, scheme, replace(values, varying=varying), own_given, own_noise, wanted)
        return jax.tree.map(lambda array: array[..., 0], episodes)

    agents = given.resets.shape[-1]
    batch = for_each_agent((values.varying, given, noise), agents)
    try:
        return jax.vmap(one_agent, -1, -1)(batch)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise untraceable("the mind") from error
