"""What a mind implements, and what the trial loop tells it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from graphs.agents.records import Given, for_each_agent
from graphs.core.arrays import Array
from graphs.core.errors import ModelError, unknown
from graphs.declare import tables
from graphs.declare.blueprint import Blueprint, Variable
from graphs.declare.parameters import Parameter, Parameters, Reader, Values, untraceable
from graphs.inference.belief import Marginals, Policy
from graphs.inference.discrete.exact import Exact

Seen = Mapping[str, Array]
"""By name, what has reached the mind in this step: a state's number or a reading, and -1 or NaN if it is missing."""

Axes = Sequence[tuple[str, Sequence[Hashable] | None]]
"""The name of each axis of an array, with its labels if it has any."""


class Named(dict[str, Any]):
    """A mapping that is handed to a user's function, and names what it holds if they ask for something else."""

    def __missing__(self, name: str) -> Any:
        raise unknown("name", name, self, "at this point of the trial")


@dataclass(frozen=True)
class Context:
    """Where the trial loop stands when it calls a mind.

    Attributes:
        states: The names of the states of each discrete node of the world, and of each decision's options.
        steps: The number of steps in a trial.
        step: The present one, counted from 0.
        closing: Whether all of this step has happened, its decisions and their consequences too.
    """

    beliefs: Any
    """The agent's own graph without its values: a `Blueprint`, a `Dynamics`, or None."""
    scheme: Any
    parameters: Parameters
    values: Values
    states: Mapping[str, Sequence[Hashable]]
    steps: int
    agents: int
    inputs: Mapping[str, Float[Array, "step agent"]]
    """The inputs of this trial, and any parameters that change within it."""
    gaps: frozenset[str] = frozenset()
    """The observed nodes that are sometimes missing."""
    varies: Collection[str] = ()
    """The parameters and inputs that change from trial to trial."""
    wanted: Collection[str] | None = None
    regressors: Collection[str] = ()
    """The records that were asked for by name. They cost inference of their own, so nothing else brings them in."""
    prepared: Any = None
    step: Any = 0
    first: Any = True
    """Whether the step is 0. It is traced only for a mind that `scans_first_step`."""
    round: int = 0
    """How many of the mind's `rounds` of decisions this step has taken."""
    xp: ModuleType = jnp
    """The array library that the loop runs on: NumPy where the work is shorter than its compilation."""
    stage: int = 0
    """How often the mind has observed in this step before."""
    closing: bool = False
    uniform: Float[Array, " agent"] = field(default_factory=lambda: np.zeros(1))
    """A random number of the mind's own for this step."""
    constants: dict[str, Any] = field(default_factory=dict)
    """For what a mind works out once a trial."""
    records: dict[str, Any] = field(default_factory=dict)
    by_step: dict[str, Array] = field(default_factory=dict)
    """When learning: each step's records, stacked."""
    seen: Mapping[str, Array] = field(default_factory=dict)
    """When learning: all that was seen, with the step as the first axis."""

    @property
    def p(self) -> Reader:
        """The parameters of this agent, on this trial."""
        return self.values.reader()

    @property
    def method(self) -> Any:
        """The scheme, with its settings at the present parameters and, if it samples, each agent's random number."""
        scheme = self.scheme.at(self.values)
        return scheme if scheme.traceable else scheme.holding(shift=self.uniform)

    def number(self, node: str, state: Hashable) -> int:
        """The number by which a node's state stands in what is seen."""
        if node not in self.states:
            raise unknown("discrete node", node, self.states)
        if state not in self.states[node]:
            raise unknown("state", state, self.states[node], f"of node '{node}'")
        return list(self.states[node]).index(state)

    def table(self, node: str) -> Array:
        """A table of the agent's beliefs at its parameters, with one axis a parent and the node's states last."""
        return tables.raw_table(self.beliefs, self.beliefs[node], self.beliefs[node].rule, self.p)

    def record(self, name: str, value: Any) -> None:
        """Keep a value for this step or, when learning, for this trial. It becomes a column of the results."""
        self.records[name] = value

    def wants(self, name: str) -> bool:
        return self.wanted is None or name in self.wanted


class Mind(ABC):
    """A way of observing, responding and learning. The one trial loop runs it, to simulate and to fit.

    Write it for one agent, with `jax.numpy`. The state is any nest of tuples, dicts and numbers; after `learn` it
    must be shaped as after `start`. The loop adds the lapse, and draws or looks up each response.
    """

    batched: ClassVar[bool] = False
    """Whether the mind takes all agents at once, on the last axis of every array."""
    scans_first_step: ClassVar[bool] = False
    """Whether its first step is like the others, so that one compiled step can serve for all."""
    on_one_thread: ClassVar[bool] = False
    """Whether its compiled kernels are too short to be split over threads. Batches of agents use the cores instead."""
    differentiable: ClassVar[bool] = True
    """Whether fits differentiate it automatically. Otherwise they take finite differences."""

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        """Those that the mind reads, which an agent gains unless it declares them."""
        return {}

    @abstractmethod
    def start(self, context: Context) -> Any:
        """The state before the first trial, and whenever beliefs start afresh."""

    @abstractmethod
    def observe(self, context: Context, state: Any, seen: Seen) -> Any:
        """The state after all that this step has shown so far. Called before each decision, and as the step closes."""

    @abstractmethod
    def respond(self, context: Context, state: Any, decision: str) -> Float[Array, "option ..."] | None:
        """The probability of each option, or None if the decision is not taken at this step."""

    def learn(self, context: Context, state: Any) -> Any:
        """The state for the next trial."""
        return state

    def prepare(self, context: Context, given: Given) -> Any:
        """What holds for all trials. It comes back as `context.prepared`."""
        return None

    def begin(self, context: Context, state: Any) -> Any:
        """The state within a trial, from the one that the last trial left."""
        return state

    def report(self, context: Context, state: Any, policy: Policy) -> Float[Array, "option ..."]:
        """A policy applied to the belief, for a response that is no node of the graph."""
        raise ModelError(f"{type(self).__name__} has no belief to attach a rating or a choice to.")

    def scans(self, context: Context) -> bool:
        """Whether `step` may be traced, so that long trials compile quickly. The state must then keep its shape."""
        return False

    def uncompiled_seconds(self, beliefs: Any, scheme: Any, agents: int) -> float:
        """Roughly how long a trial takes on NumPy; infinite for a mind that runs only on JAX."""
        return np.inf

    def left_out(self, context: Context, state: Any) -> Mapping[str, Bool[Array, " agent"]]:
        """As a step closes: the nodes that it never came to, for some agents."""
        return {}

    def batch_sizes(self, beliefs: Any) -> tuple[int, int]:
        """How many agents run together, when simulating and when fitting."""
        return 256, 32

    def methods(self, beliefs: Any) -> Mapping[str, Any]:
        """The schemes that it can run under, its own first."""
        return {"exact": Exact}

    def schemes(self, values: Values) -> Mapping[str, Any]:
        """Schemes of its own for inference on the beliefs."""
        return {}

    def check(self, beliefs: Any, values: Values) -> None:  # noqa: B027  (most minds suit any graph)
        """Refuse beliefs that it cannot work on."""

    def plans(self, beliefs: Any) -> dict[str, Int[np.ndarray, "plan move"]] | None:
        """For each decision, its options in every course that the mind might take, if it has a list of them."""
        return None

    def courses(self, beliefs: Any) -> list[list[Variable]]:
        """The moves, as (decision, step), that follow one and the same plan."""
        return [[(name, move) for name, plan in (self.plans(beliefs) or {}).items() for move in range(plan.shape[1])]]

    def rounds(self, beliefs: Any) -> Sequence[tuple[str, ...]] | None:
        """The groups of decisions that a step takes together, in order; None if it takes them one by one."""
        return None

    def axes(self, beliefs: Any) -> Mapping[str, Axes]:
        """The labels of what it records."""
        return {}

    def reported(self, beliefs: Any) -> Sequence[str] | None:
        """The records that a table of results holds; None for all."""
        return None

    def regressors(self, beliefs: Any) -> Sequence[str]:
        """Further records that a fit exports: what was expected before a row, the surprise, and the uncertainty."""
        return ()


def applied(policy: Policy, context: Context, marginals: Mapping[str, Array]) -> Float[Array, "option agent"]:
    """A policy, which is written for one agent, on a batch of (state, agent) beliefs about a network."""
    beliefs: Blueprint = context.beliefs
    states = {name: beliefs[name].states for name in marginals}

    def one_agent(varying: dict[str, Array], belief: dict[str, Array]) -> Array:
        return jnp.asarray(policy(context.values.reader(**varying), Marginals(belief, states)))

    batch = for_each_agent((context.values.varying, dict(marginals)), context.agents, context.xp)
    try:
        return context.xp.asarray(jax.vmap(one_agent, -1, -1)(*batch))
    except jax.errors.JAXTypeError as error:
        raise untraceable("the belief") from error
