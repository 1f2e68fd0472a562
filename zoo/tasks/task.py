"""A task: an agent, a design, and which nodes are the columns of the data."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from graphs.agents import loop
from graphs.agents.agent import Agent
from graphs.agents.closed_loop import ClosedLoop
from graphs.agents.expected_utility import CHOICE_PRECISION, ExpectedUtility
from graphs.agents.lookahead import is_immediate
from graphs.agents.noise import Noise
from graphs.agents.observer import Observer
from graphs.agents.paired import Paired
from graphs.agents.records import Episode, Gaps, Given
from graphs.agents.setup import Setup
from graphs.agents.world import PREFIX, NetworkWorld
from graphs.core.arrays import Array, float64, namespace
from graphs.core.errors import ModelError, unknown
from graphs.declare.blueprint import Blueprint
from graphs.declare.cpds import DiscreteBayesianNetwork
from graphs.declare.network import Network, as_network
from graphs.declare.nodes import step_name
from graphs.declare.parameters import Parameter, Values
from graphs.declare.programs import StateSpace
from graphs.inference.methods import choose, is_method
from zoo.tasks import columns as binding
from zoo.tasks.columns import Column, Listed
from zoo.tasks.implied import Implications
from zoo.tasks.responses import LAPSE, Choice, Rating
from zoo.tasks.roles import Columns, Role
from zoo.tasks.schedule import Design, Schedule, Target, as_given

DECLARATIONS = (DiscreteBayesianNetwork, StateSpace, Paired)
USUAL_TRIALS, USUAL_TRIALS_OF_STEPS = 100, 50


def as_agent(declaration: Any) -> Paired:
    """A bare graph is an agent whose world is its own beliefs."""
    if isinstance(declaration, Network):
        mind = ExpectedUtility() if declaration.blueprint.of_kind("decision") else Observer()
        return Agent(declaration, declaration, mind)
    return ClosedLoop(declaration, declaration) if isinstance(declaration, StateSpace) else declaration


@dataclass(frozen=True)
class Declaring:
    """An edit that adds parameters. Equal ones share their task."""

    parameters: tuple[tuple[str, Parameter], ...]

    def __call__(self, declaration: Any) -> None:
        getattr(declaration, "beliefs", declaration).parameter(**dict(self.parameters))


def about_the_present(beliefs: Array) -> Array:
    """From (trial, t, tau, state, agent), the belief at each moment about that step."""
    moments = np.arange(beliefs.shape[1])
    return beliefs[:, moments, moments.clip(max=beliefs.shape[2] - 1)]


@dataclass(frozen=True, eq=False)
class Task:
    """An experiment for a graph or an agent. Tasks compare by identity, and each is compiled once for all values.

    A row of its data is one step. Under active inference and KL control it is one trial. A task with responses adds
    the parameter `lapse`, and `choice_precision` where a softmax needs it, unless they are declared.

    Args:
        declaration: A `Network`, a `StateSpace`, an `Agent` or a `ClosedLoop`.
        columns: `Recorded`, `Choice` and `Rating` entries. What is observed or decided gets a column without one.
        trials: How many rows an agent has by default.
        design: A DataFrame, a file, or `design(rng, p, trials)` that gives one or a mapping of columns.
        until: For a decision, the options that end a trial. Its later rows are neither simulated nor expected.
        blocks: Whether it runs in two blocks, so that a baseline may give each its own parameters.
        method: The scheme to simulate with, or its name; by default the mind's own.
        settings: The model's own schemes, by method.
        example: Evidence for `compare`, or a function from the declaration to it.
        traces: The columns of a simulation that show the model's behaviour best.
        across: The column that they are drawn against.
        summarise: From a simulation's arrays to one number an agent for each measure of behaviour.
        cohort: `cohort(rng, people)` gives parameters of synthetic people, for recovery; the rest come from priors.
        sized_by: The argument of the function that builds the task, if it has one, that is the number of the choice's
            options. A fit sets it from the data, unless the user has.
        option_names: Other codes for those options. A fit takes them from the data too.
    """

    declaration: Any
    columns: Sequence[Listed] = ()
    _: KW_ONLY
    trials: int | None = None
    design: Design = None
    until: Mapping[str, Sequence[Hashable]] = field(default_factory=dict)
    blocks: bool = False
    method: Any = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    example: Any = None
    traces: Sequence[str] = ()
    across: str = "trial"
    summarise: Callable[[Columns], Mapping[str, Any]] | None = None
    cohort: Callable[[np.random.Generator, int], Mapping[str, Array]] | None = None
    sized_by: str = "options"
    option_names: Sequence[Hashable] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.declaration, DECLARATIONS):
            raise ModelError(f"A task takes a declared graph or an agent, not {type(self.declaration).__name__}.")
        if not (isinstance(self.columns, Sequence) and all(isinstance(entry, Listed) for entry in self.columns)):
            raise ModelError("A task's columns are a list of zoo.Recorded, zoo.Choice and zoo.Rating.")
        object.__setattr__(self, "declaration", self._with_response_parameters())
        if self.columns or self.until:
            self.setup  # noqa: B018  (checks them now)

    def _with_response_parameters(self) -> Any:
        declared = self.declaration
        declared = as_network(declared) if isinstance(declared, DiscreteBayesianNetwork) else declared
        setup = as_agent(declared).setup
        reports = [entry for entry in self.columns if isinstance(binding.as_recorded(setup, entry), Choice | Rating)]
        needed = dict(setup.mind.parameters)
        if any(isinstance(entry, Choice) and entry.policy is None for entry in reports):
            needed["choice_precision"] = CHOICE_PRECISION
        if setup.decisions or reports:
            needed["lapse"] = LAPSE
        known = {**declared.parameters.declared, **declared.parameters.tied}
        missing = {name: parameter for name, parameter in needed.items() if name not in known}
        if not missing:
            return declared.with_values()  # a copy, so that a later edit of the caller's graph does not reach the task
        return declared.variant(Declaring(tuple(missing.items())))

    def edited(self, edit: Callable[[Any], object]) -> Self:
        """The task on a variant of its declaration, without the columns of nodes that the edit removed."""
        declaration = self.declaration.variant(edit)
        graphs = [getattr(declaration, side, declaration) for side in ("world", "beliefs")]
        nodes = {None, *(declaration.setup.world.states if isinstance(declaration, Agent) else ())}.union(
            *(
                g.blueprint.nodes if isinstance(g, Network) else [*g.dynamics.sites[1], *g.dynamics.controls]
                for g in graphs
            )
        )
        columns = [entry for entry in self.columns if entry.node in nodes]
        until = {name: options for name, options in self.until.items() if name in nodes}
        return replace(self, declaration=declaration, columns=columns, until=until)

    def with_option_names(self, names: Sequence[Hashable]) -> Task:
        return replace(self, option_names=names)

    @cached_property
    def agent(self) -> Paired:
        return as_agent(self.declaration)

    @cached_property
    def _agent_setup(self) -> Setup:
        return self.agent.setup

    @cached_property
    @float64
    def implied(self) -> Implications | None:
        """Only where a row is a whole trial."""
        setup = self._agent_setup
        plans = setup.mind.plans(setup.beliefs)
        if plans is None or not isinstance(setup.world, NetworkWorld):
            return None
        courses = setup.mind.courses(setup.beliefs)
        return Implications(setup.world.blueprint, self.agent.parameters_of("world"), plans, courses)

    @property
    def steps(self) -> int | None:
        """Of a trial; None if it lasts as long as its block."""
        return self.agent.world.blueprint.trial_steps if isinstance(self.agent.world, Network) else 1

    @property
    def rows_a_trial(self) -> int | None:
        return 1 if self.implied else self.steps

    @cached_property
    @float64
    def bound(self) -> list[Column]:
        setup = self._agent_setup
        if self.implied:
            columns = binding.by_trial(setup, self.columns, self.implied)
        else:
            names = dict.fromkeys(setup.decisions, "choice") if isinstance(self.agent, ClosedLoop) else {}
            columns = binding.by_step(setup, self.columns, self.steps is None, names)
        if isinstance(self.agent, ClosedLoop):
            sites = self.agent.world.dynamics.sites[1]
            for column in (column for column in columns if column.node in sites and sites[column.node].shape):
                raise ModelError(f"A task needs one number a column, but the site '{column.node}' holds several.")
        binding.check_names(columns)
        return binding.renamed(columns, self.option_names) if self.option_names else columns

    @cached_property
    def setup(self) -> Setup:
        setup, ends = self._agent_setup, {}
        for name, options in self.until.items():
            if name not in setup.decisions or self.implied:
                raise unknown(
                    "decision", name, () if self.implied else setup.decisions, "to end a trial of several rows"
                )
            states, listed = list(setup.world.states[name]), [options] if isinstance(options, str) else options
            for option in (option for option in listed if option not in states):
                raise unknown("option", option, states, f"of '{name}' in `until`")
            ends[name] = tuple(map(states.index, listed))
        learned = [key for key, _, rule in setup.beliefs.rules("chance") if rule.learning] if self.steps is None else []
        if learned or (self.steps is None and ends):
            needs = f"'{learned[0]}' is learned between trials" if learned else "`until` ends a trial"
            raise ModelError(f"{needs}, so the network must say how many `steps` a trial has.")
        return replace(setup, responses=tuple(column.response for column in self.bound if column.response), ends=ends)

    @property
    def roles(self) -> tuple[Role, ...]:
        return tuple(column.role for column in self.bound)

    @property
    def usual_trials(self) -> int:
        if self.trials is not None:
            return self.trials
        return USUAL_TRIALS if self.rows_a_trial in (1, None) else USUAL_TRIALS_OF_STEPS * (self.rows_a_trial or 1)

    @property
    def own_schemes(self) -> dict[str, Any]:
        return {**self.settings, **({self.method.name: self.method} if is_method(self.method) else {})}

    @property
    def methods(self) -> dict[str, Any]:
        """The schemes under which the task runs."""
        suitable = self.setup.mind.methods(self.setup.beliefs)
        for name, scheme in self.own_schemes.items():
            if not is_method(scheme):
                raise unknown("method", name, suitable, "in the task's settings, which hold schemes")
            if choose(suitable, scheme).name != name:
                raise ModelError(f"The task's settings list the method '{scheme.name}' as '{name}'.")
        return {**suitable, **self.own_schemes}

    @property
    def usual_method(self) -> str:
        """A state-space model that is only asked about its belief is simulated as it is fitted."""
        if self.method:
            return self.method.name if is_method(self.method) else self.method
        only_reports = self.setup.reports and not self.setup.decisions and not self.implied
        return "exact" if only_reports and "exact" in self.methods else next(iter(self.methods))

    @property
    def batch_sizes(self) -> tuple[int, int]:
        return self.setup.mind.batch_sizes(self.setup.beliefs)

    @property
    def is_passive(self) -> bool:
        """Whether the stimuli are the same whatever the participant does."""
        world = self.setup.world
        if not (isinstance(world, NetworkWorld) and world.decisions):
            return not world.decisions
        parents = (parent.name for _, _, rule in world.blueprint.rules("chance", "signal") for parent in rule.parents)
        return not set(parents) & set(world.decisions)

    def check_horizon(self, lengths: Collection[int]) -> None:
        """A trial that lasts as long as its block needs blocks of one length, if its decisions look ahead."""
        looks_ahead = isinstance(self.setup.mind, ExpectedUtility) and not is_immediate(self.setup.beliefs)
        if self.steps is None and len(set(lengths)) > 1 and looks_ahead:
            raise ModelError(
                "These decisions look ahead, and the blocks differ in length. Give the network its `steps`."
            )

    @cached_property
    def hidden(self) -> list[str]:
        """The world's nodes that the mind does not see, and that are not the same on every trial."""
        setup = self._agent_setup
        names = [name for name in setup.world.states if name not in (*setup.visible, *setup.decisions)]
        if isinstance(self.agent, ClosedLoop):
            return [name for name, site in self.agent.world.dynamics.state.items() if not site.shape]
        possible = self.implied.possible({}, 1) if self.implied else {}
        return [name for name in names if (name, 0) not in possible or possible[name, 0].sum() > 1]

    @property
    def reported(self) -> Sequence[str]:
        """The columns beside the roles that a table of results holds."""
        setup = self.setup
        steady = {f"p_{name}" for name in setup.world.states if name not in self.hidden} if self.implied else set()
        beliefs = [name for name in setup.mind.reported(setup.beliefs) or () if name not in steady]
        choices = [f"p_{role.name}" for role in self.roles if role.response and not role.scale]
        return [*(f"true_{name}" for name in self.hidden), *beliefs, *choices, "measures"]

    @property
    def regressors(self) -> Sequence[str]:
        """The further columns of a fit's beliefs."""
        steady = [name for name in self.setup.world.states if name not in self.hidden] if self.implied else []
        left_out = {f"{kind}_{name}" for name in steady for kind in ("predicted", "uncertainty")}
        return [name for name in self.setup.mind.regressors(self.setup.beliefs) if name not in left_out]

    @cached_property
    def labels(self) -> Mapping[str, Sequence[Hashable]]:
        """The names behind each numbered column, or along each column's state axis."""
        setup = self.setup
        labels = {name: axes[0][1] for name, axes in setup.mind.axes(setup.beliefs).items() if len(axes) == 1}
        labels |= {f"true_{name}": states for name, states in setup.world.states.items()}
        labels |= {role.name: role.codes for role in self.roles}
        labels |= {f"p_{role.name}": role.codes for role in self.roles if role.response}
        return {name: states for name, states in labels.items() if states}

    @property
    def settable(self) -> Mapping[str, tuple[str, Parameter]]:
        """The parameters that a column can set trial by trial, by the column's name."""
        declared = self.declaration.parameters.declared
        single = {name: p for name, p in declared.items() if not (p.is_option or np.ndim(p.default))}
        world = self.agent.parameters_of("world").declared
        shared = (name for name in self.setup.world.shared if name not in ("lapse", "choice_precision"))
        own_side = {PREFIX + name: world[name] for name in shared if name in single and name in world}
        return {name: (name, parameter) for name, parameter in (own_side | single).items()}

    @cached_property
    def targets(self) -> Mapping[str, Target]:
        """What each column of a design would set. Where a row is a trial, a node's name means its first step."""
        setup, first = self.setup, 0 if self.implied else None
        targets = {column: Target(name, parameter=p) for column, (name, p) in self.settable.items()}
        targets |= {name: Target(name, first) for name in setup.inputs}
        recorded = {(column.node, column.step) for column in self.bound}
        for name, states in setup.world.states.items():
            for step in range(self.steps or 1) if self.implied else [None]:
                if name not in setup.decisions or (name, step) in recorded:
                    spellings = [name, f"true_{name}"] if step == first else []
                    spellings += [step_name(name, step)] if self.implied and step is not None else []
                    targets |= dict.fromkeys(spellings, Target(name, step, states, range(len(states))))
        return targets | {c.role.name: Target(c.node, c.step, c.role.codes, c.states) for c in self.bound}

    def all_values(self, values: Values) -> Values:
        """The values that the trial loop runs on."""
        return values

    def check_values(self, values: Values, inputs: Mapping[str, Array]) -> None:
        self.agent.check_batch(values, inputs)

    def given(self, schedule: Schedule, rows_a_trial: int) -> Given:
        return as_given(self.setup, schedule, rows_a_trial, self.steps or rows_a_trial)

    def completed(self, schedule: Schedule) -> tuple[Schedule, Gaps]:
        """A participant's record with all that it implies, and the outcomes in which it still has gaps."""
        setup, states = self.setup, dict(schedule.states)
        if self.implied:
            known = {
                (name, step or 0): column.ravel()
                for (name, step), column in states.items()
                if name in self.implied.world.sizes
            }
            for (name, step), column in self.implied.certain(known, schedule.resets.size).items():
                if name in (*setup.visible, *setup.decisions):
                    states[name, step] = column.reshape(schedule.resets.shape)
            gaps = Gaps(
                name
                for (name, _), column in states.items()
                if name in setup.visible and ((column < 0) & schedule.present).any()
            )
            return replace(schedule, states=states), gaps
        if isinstance(setup.beliefs, Blueprint):
            # An observation cannot be weighed without the inputs that it depends on.
            for _, node, rule in setup.beliefs.rules("chance", "signal"):
                read = setup.beliefs.inputs(rule) if (node.name, None) in states else ()
                for name in (name for name in read if not np.ndim(setup.inputs[name])):
                    missing = -1 if node.states else np.nan
                    states[node.name, None] = np.where(np.isnan(states[name, None]), missing, states[node.name, None])
        choices = (name for name in setup.decisions if isinstance(self.agent, ClosedLoop) and (name, None) in states)
        gaps = Gaps(name for name in choices if ((states[name, None] < 0) & schedule.present).any())
        return replace(schedule, states=states), gaps

    def run(
        self, values: Values, scheme: Any, given: Given, noise: Noise | None, wanted: Collection[str]
    ) -> dict[str, Any]:
        """Simulate with `noise`, or follow a record without it. `measures` holds the model's own columns."""
        reports_all = self.setup.mind.reported(self.setup.beliefs) is None
        episodes = loop.run(self.setup, scheme, self.all_values(values), given, noise, None if reports_all else wanted)
        return self._as_rows(episodes, given.resets.shape[1], reports_all)

    def _as_rows(self, episodes: Episode, steps: int, reports_all: bool) -> dict[str, Any]:
        xp = namespace(episodes.states)

        def rows(series: Array, step: int | None = None) -> Array:
            """From (trial, step, ...). What occurs once a trial stands in each of its rows."""
            if self.implied:
                return series[:, step or 0]
            return xp.broadcast_to(series, (len(series), steps, *series.shape[2:])).reshape(-1, *series.shape[2:])

        def at_the_end(by_trial: Array) -> Array:
            """In a trial's last row only, since the earlier ones must not look ahead."""
            if self.implied or steps == 1:
                return by_trial
            is_last = (np.arange(steps) == steps - 1).reshape(-1, *[1] * (by_trial.ndim - 1))
            return rows(xp.where(is_last, by_trial[:, None], np.nan))

        records = {name: rows(series, -1) for name, series in episodes.by_step.items()}
        records |= {name: at_the_end(value) for name, value in episodes.by_trial.items() if name != "smoothed"}
        measures = {name: at_the_end(value) for name, value in episodes.measures.items()}
        columns: dict[str, Any] = records | {
            f"true_{name}": rows(episodes.states[name]) for name in self.setup.world.states
        }
        if self.implied:
            columns |= {f"moves_{name}": episodes.states[name] for name in self.setup.decisions}
            columns |= {f"belief_{name}": about_the_present(own) for name, own in episodes.beliefs.items()}
        for column in self.bound:
            states = episodes.states[column.node]
            if column.response and column.role.once:
                states = xp.where(np.arange(steps)[:, None] == 0, states, -1)
            columns[column.role.name] = column.coded(rows(states, column.step))
            if column.response:
                columns[f"p_{column.role.name}"] = rows(episodes.responses[column.role.name])
        if self.setup.ends:
            ending = [
                episodes.states[name] == option for name, options in self.setup.ends.items() for option in options
            ]
            has_ended = xp.stack(ending).any(0)
            columns["present"] = rows(has_ended.cumsum(1) - has_ended == 0)
        return columns | {"measures": (records if reports_all else {}) | measures}
