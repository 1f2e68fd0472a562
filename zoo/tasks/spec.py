"""A model as far as its tasks and values go. `zoo.Model` adds all that can be done with one."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from graphs.agents.paired import Paired
from graphs.agents.world import PREFIX
from graphs.core.arrays import float64
from graphs.core.errors import ModelError, check_count, unknown
from graphs.declare.parameters import Parameter, Parameters, Values
from graphs.inference.methods import as_scheme, choose, is_method, is_users, suits
from zoo.tasks.rules import Baseline, LearningRule, RuleTask
from zoo.tasks.task import Declaring, Task

Edit = Callable[[Any], object]
MOST_AGENTS = 10_000_000


@functools.lru_cache(maxsize=128)
def _build(
    factory: Callable[..., Task],
    options: tuple[tuple[str, Any], ...],
    option_names: tuple[Hashable, ...],
    edits: tuple[Edit, ...],
) -> Task:
    """Models that differ only in their values share a task, and with it every compilation."""
    if edits:
        return _build(factory, options, option_names, edits[:-1]).edited(edits[-1])
    if option_names:
        return _build(factory, options, (), ()).with_option_names(option_names)
    made = factory(**dict(options))
    return made if isinstance(made, Task) else Task(made)


@dataclass(frozen=True, eq=False)
class ModelSpec:
    name: str
    tasks: Mapping[str, Any]
    """Each a `Task` or a function that builds one; after construction always the latter."""
    title: str = ""
    _: KW_ONLY
    source: Any = None
    sliders: Mapping[str, Sequence[float]] = field(default_factory=dict)
    showcase: Mapping[str, Any] = field(default_factory=dict)
    origin: str | Path | None = None
    """The name or the file that `zoo.load` made it from, unless it was edited since."""
    task_name: str = ""
    method: Any = None
    """A scheme or its name, in place of the task's own."""
    offered: tuple[Any, ...] = ()
    """Schemes of the user's, which can then be asked for by name."""
    options: Mapping[str, Any] = field(default_factory=dict)
    option_names: tuple[Hashable, ...] = ()
    """What the data call the options of the choice, if not as the task does."""
    values: Mapping[str, Any] = field(default_factory=dict)
    edits: tuple[Edit, ...] = ()
    base: Self | None = None
    fitted: Mapping[str, bool] = field(default_factory=dict)
    """Parameters that were freed or fixed, against their declaration."""

    def __post_init__(self) -> None:
        if not (isinstance(self.tasks, Mapping) and self.tasks):
            raise ModelError("A model's tasks map each name to a zoo.Task, or to a function that builds one.")
        if self.source is not None:
            object.__setattr__(self, "source", Path(self.source))
        if not all(map(callable, self.tasks.values())):
            factories = {name: task if callable(task) else constant(task) for name, task in self.tasks.items()}
            object.__setattr__(self, "tasks", factories)

    @property
    def _factory(self) -> Callable[..., Task]:
        return self.tasks[self.task_name or next(iter(self.tasks))]

    @property
    def shape_options(self) -> dict[str, Any]:
        arguments = inspect.signature(self._factory).parameters
        return {name: self.options.get(name, argument.default) for name, argument in arguments.items()}

    def _task_after(self, edits: tuple[Edit, ...]) -> Task:
        return _build(self._factory, tuple(self.shape_options.items()), self.option_names, edits)

    @cached_property
    def task(self) -> Task:
        """With the parameters that its scheme declares, before any edit, which may then tie or fix them."""
        bare = self._task_after(())
        method = self.method or bare.usual_method
        scheme = (bare.methods | self._own_schemes).get(method) if isinstance(method, str) else method
        known = {**bare.declaration.parameters.declared, **bare.declaration.parameters.tied}
        wanted = as_scheme(scheme).parameters if scheme else {}
        missing = tuple((name, parameter) for name, parameter in wanted.items() if name not in known)
        return self._task_after((Declaring(missing), *self.edits) if missing else self.edits)

    @cached_property
    def declaration(self) -> Any:
        """The graph at the model's values, which `graphs.infer`, `compare` and `draw` work on."""
        return self.task.declaration.with_values(**self.values)

    @property
    def parameters(self) -> Parameters:
        return self.declaration.parameters

    @property
    def example(self) -> Any:
        example = self.task.example
        return example(self.declaration) if callable(example) else example

    @property
    def _own_schemes(self) -> dict[str, Any]:
        return {own.name: own for own in (*self.offered, self.method) if is_method(own)}

    @property
    def methods(self) -> Mapping[str, Any]:
        """By name, the schemes under which it runs."""
        usual = self.task.methods
        return {**usual, **{name: own for name, own in self._own_schemes.items() if suits(usual, own)}}

    @property
    def schemes(self) -> Mapping[str, Any]:
        """Those with settings of the model's own, for inference on its graph."""
        usual = getattr(self.declaration, "schemes", {})
        own = {
            name: choose(self.task.methods, self.methods[name]) for name in self._own_schemes if name in self.methods
        }
        return {**usual, **self.task.own_schemes} | {
            name: choose(usual, scheme) if name in usual else scheme for name, scheme in own.items()
        }

    @property
    def usual_method(self) -> str:
        return self.scheme().name

    def scheme(self, method: Any = None) -> Any:
        return choose(self.methods, method or self.method or self.task.usual_method)

    def with_method(self, method: Any) -> Self:
        """The same model under a scheme or its name. It gains that one's parameters, and loses those of its last."""
        if method is None:
            return self
        scheme = self.scheme(method)
        # A scheme that is left can still be named.
        offered = tuple(own for own in self._own_schemes.values() if is_users(own) or own.name == method)
        changed = replace(self, method=method if isinstance(method, str) else scheme, offered=offered)
        if changed.task is self.task:
            return changed
        lost = set(self.settable) - set(changed.settable)
        values, fitted = ({name: own[name] for name in own if name not in lost} for own in (self.values, self.fitted))
        return replace(changed, values=values, fitted=fitted)

    def named(self, name: str) -> Self:
        return self if name == self.name else replace(self, name=name)

    def with_task(self, name: str | None) -> Self:
        """The same model in another task. Values that the new task does not have are left behind."""
        if name is None or name == (self.task_name or next(iter(self.tasks))):
            return self
        if name not in self.tasks:
            raise unknown("task", name, self.tasks, f"of the model '{self.name}'")
        moved = replace(self, task_name=name, options={}, option_names=(), values={})
        known = {*moved.shape_options, *moved.settable}
        return moved.with_values(
            **{key: value for key, value in {**self.options, **self.values}.items() if key in known}
        )

    @property
    def settable(self) -> list[str]:
        """The names that `with_values` takes, beside the options of the task."""
        declared = self.task.declaration
        own_side = [PREFIX + name for name in declared.shared] if isinstance(declared, Paired) else []
        return list(dict.fromkeys([*declared.parameters.declared, *own_side]))

    def with_values(self, **values: Any) -> Self:
        """The same model with other parameters, other options of its task, or another `method` and its settings."""
        if not values:
            return self
        shapes = self.shape_options
        options = {
            name: Parameter(shapes[name], whole=True, choices=(value,)).check(name, value)
            for name, value in values.items()
            if name in shapes
        }
        changed = replace(self, options={**self.options, **options})
        if self.option_names and options.get(self.task.sized_by, len(self.option_names)) != len(self.option_names):
            changed = replace(changed, option_names=())
        values = {name: value for name, value in values.items() if name not in shapes}
        if "method" in values and "method" not in changed.settable:
            changed = changed.with_method(values.pop("method"))
        if (others := values.keys() - set(changed.settable)) and others <= changed.scheme().settings.keys():
            settings = {name: values.pop(name) for name in others}
            changed = changed.with_method(choose(changed.methods, changed.scheme(), **settings))
        parameters = changed.task.declaration.parameters
        for name in values.keys() - {*changed.settable, *parameters.tied}:
            raise unknown("parameter", name, [*parameters.declared, *shapes], f"of the model '{self.name}'")
        changed = replace(changed, values={**changed.values, **values})
        changed.declaration  # noqa: B018  (checks the values now)
        return changed

    def with_options(self, count: int, names: Sequence[Hashable] = ()) -> Self:
        """The same model with this many options to choose from, under these names or else the task's own."""
        sized = self.with_values(**{self.task.sized_by: count})
        if not names or any(role.codes == tuple(names) for role in sized.task.roles if role.response):
            return sized
        return replace(sized, option_names=tuple(names))

    def fix(self, **values: Any) -> Self:
        """Set parameters and leave them out of fits."""
        return replace(self.with_values(**values), fitted={**self.fitted, **dict.fromkeys(values, False)})

    def free(self, *names: str) -> Self:
        """Have fits estimate these parameters too."""
        for name in names:
            if self.parameters[name].is_option or np.ndim(self.parameters[name].default):
                raise ModelError(f"'{name}' is an option or an array. Only single numbers can be fitted.")
        return replace(self, fitted={**self.fitted, **dict.fromkeys(names, True)})

    @property
    def free_parameters(self) -> list[str]:
        return [name for name, p in self.parameters.declared.items() if self.fitted.get(name, p.free)]

    def variant(
        self,
        edit: Edit | None = None,
        *,
        name: str | None = None,
        title: str = "",
        showcase: Mapping[str, Any] | None = None,
        **values: Any,
    ) -> Self:
        """A model whose declaration `edit` has changed, on a copy. It serves as a decorator too.

        `values` become its defaults, and `showcase` holds those that only its page in the gallery uses.
        """
        if not (edit is None or callable(edit)):
            raise ModelError(f"A variant takes a function that edits the graph, not {edit!r}.")
        named = edit.__name__ if inspect.isfunction(edit) and edit.__name__.isidentifier() else self.name
        code = getattr(edit, "__code__", None)
        changed = replace(
            self,
            name=name or named,
            title=title or (inspect.getdoc(edit) if inspect.isfunction(edit) else None) or f"A variant of {self.name}",
            source=Path(code.co_filename) if code else self.source,
            edits=(*self.edits, edit) if edit else self.edits,
            base=self,
            origin=None,
            showcase=showcase or {},
            values={},
        )
        # The edit comes after the values that are set already, so it may overrule them on one side or both.
        edited = self.declaration.variant(edit).parameters.values if self.values else {}
        carried = {key: value for key, value in edited.items() if {key, key.removeprefix(PREFIX)} & self.values.keys()}
        changed.task  # noqa: B018  (checks the edit now)
        return replace(changed, values=carried).with_values(**values)

    @property
    def base_at_same_values(self) -> Self | None:
        """What a variant is set beside, so that only its edit differs."""
        if self.base is None:
            return None
        base = self.base.with_task(self.task_name or None)
        return base.with_values(**{name: value for name, value in self.values.items() if name in base.settable})

    def separating(self, names: Iterable[str]) -> Self:
        """The same model, in which those of these names that mean the world's side of a parameter are its own."""
        own_side = [name for name in names if name in self.settable and name not in self.parameters.declared]
        return self.with_values(**{name: self.parameters.values[name.removeprefix(PREFIX)] for name in own_side})

    @float64
    def batch(self, agents: int | None, values: Mapping[str, Any]) -> tuple[Self, Values, int | None]:
        """Split values into those that all agents share and those that are listed with one entry an agent."""
        model = self.separating(values)
        declared = model.parameters.declared
        listed = [
            name for name in values if name in declared and np.ndim(values[name]) > np.ndim(declared[name].default)
        ]
        model = model.with_values(**{name: value for name, value in values.items() if name not in listed})
        varying = {name: np.moveaxis(declared[name].check_numbers(name, values[name]), 0, -1) for name in listed}
        counts = {value.shape[-1] for value in varying.values()} | ({agents} if agents is not None else set())
        if len(counts) > 1:
            raise ModelError(
                f"Each list of values needs one entry an agent, but the numbers given are {sorted(counts)}."
            )
        batch = model.parameters.batch(varying)
        if varying:
            model.declaration.check_batch(batch)
        return model, batch, check_count("The number of agents", counts.pop(), MOST_AGENTS) if counts else None

    def __getstate__(self) -> dict[str, Any]:
        """Workers build the task again, and keep it for all their jobs."""
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}


def constant(task: Any) -> Callable[[], Task]:
    return lambda: task


@dataclass(frozen=True, eq=False)
class Hosted:
    """Builds a rule's task on its host's. It takes the host's number of options, if that can vary."""

    name: str
    rule: LearningRule | Baseline
    host: ModelSpec

    @property
    def __signature__(self) -> inspect.Signature:
        sizes = ((name, size) for name, size in self.host.shape_options.items() if name == self.host.task.sized_by)
        return inspect.Signature([inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=s) for n, s in sizes])

    def __call__(self, **options: Any) -> Task:
        host = self.host.with_values(**options)
        try:
            return RuleTask.of(self.name, self.rule, host.task, host.parameters)
        except ModelError as error:
            raise ModelError(f"The baseline '{self.name}' does not suit the task of '{host.name}': {error}") from None
