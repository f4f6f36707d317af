"""Declaring an action beside its code, with each type next to its description."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from inspect import Parameter, isclass, signature
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    NamedTuple,
    TypedDict,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

from decorator import FunctionMaker
from qiime2.plugin import Bool, Choices, Citations, Float, Int, List, Plugin, Range, Str

from ..core.base.settings import Settings
from ..core.base.storage import Stored
from .compat import enable_resumption

if TYPE_CHECKING:
    from typing_extensions import Unpack

CITATIONS = Citations.load(str(Path(__file__).parents[1] / "citations.bib"))

# Sort keys of the parameters that end every signature; all others have the key 0.
_TRAILING_PARAMETER_ORDER = {"landmarks": 1, "seed": 2, "threads": 3, "device": 4}

_ActionKind = Literal["method", "pipeline", "visualizer"]
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


class ArgumentSpec(NamedTuple):
    """The QIIME 2 type and the help text of an input, parameter or output."""

    type: Any
    description: str


class _ActionSpec(TypedDict):
    """What every kind of action declares. `citations` holds keys of citations.bib."""

    name: str
    description: str
    example: Callable[[Any], None]
    citations: Sequence[str]
    inputs: Mapping[str, ArgumentSpec]
    parameters: Mapping[str, ArgumentSpec]


class ActionRegistry:
    """A module's actions, declared by decorators and collected for `add_to_plugin`.

    An argument that is annotated with a `Settings` class expands to one parameter per field.
    """

    def __init__(self) -> None:
        self._actions: list[tuple[_ActionKind, Callable[..., Any], dict[str, Any]]] = []

    def register_method(
        self, *, outputs: Mapping[str, ArgumentSpec], **spec: Unpack[_ActionSpec]
    ) -> Callable[[FunctionT], FunctionT]:
        """Declare a method, which takes and returns views of artifacts."""
        return self._build_decorator("method", spec, outputs)

    def register_pipeline(
        self, *, outputs: Mapping[str, ArgumentSpec], **spec: Unpack[_ActionSpec]
    ) -> Callable[[FunctionT], FunctionT]:
        """Declare a pipeline, which takes `ctx` and artifacts, and calls other actions."""
        return self._build_decorator("pipeline", spec, outputs)

    def register_visualizer(self, **spec: Unpack[_ActionSpec]) -> Callable[[FunctionT], FunctionT]:
        """Declare a visualizer, which writes a report to `output_dir`."""
        return self._build_decorator("visualizer", spec, None)

    def add_to_plugin(self, plugin: Plugin) -> None:
        """Register every declared action with `plugin`."""
        actions_by_kind = {
            "method": plugin.methods,
            "pipeline": plugin.pipelines,
            "visualizer": plugin.visualizers,
        }
        for kind, function, options in self._actions:
            actions_by_kind[kind].register_function(function, **options)
            enable_resumption(actions_by_kind[kind][function.__name__])

    def _build_decorator(
        self, kind: _ActionKind, spec: _ActionSpec, outputs: Mapping[str, ArgumentSpec] | None
    ) -> Callable[[FunctionT], FunctionT]:
        def declare_action(function: FunctionT) -> FunctionT:
            settings_parameters = {
                name: parameter
                for settings_class in _get_settings_classes(function).values()
                for name, parameter in build_parameter_specs(settings_class).items()
            }
            options: dict[str, Any] = {
                "name": spec["name"],
                "description": spec["description"],
                "examples": {spec["example"].__name__: spec["example"]},
                "citations": [CITATIONS[key] for key in spec["citations"]],
            }
            arguments_by_role = {
                "input": spec["inputs"],
                "parameter": {**settings_parameters, **spec["parameters"]},
                "output": outputs,
            }
            for role, arguments in arguments_by_role.items():
                if arguments is not None:
                    options[f"{role}s"] = {
                        name: argument.type for name, argument in arguments.items()
                    }
                    options[f"{role}_descriptions"] = {
                        name: argument.description for name, argument in arguments.items()
                    }
            if outputs:
                options["outputs"] = list(options["outputs"].items())
            self._actions.append((kind, _flatten_signature(function, kind), options))
            return function

        return declare_action


def build_parameter_specs(settings_class: type[Settings]) -> dict[str, ArgumentSpec]:
    """Return a parameter specification for each field of `settings_class`."""
    hints = get_type_hints(settings_class)
    return {
        field.name: ArgumentSpec(
            _to_primitive_type(hints[field.name], field.metadata["within"]),
            field.metadata["description"],
        )
        for field in fields(settings_class)
    }


def _to_primitive_type(hint: Any, constraint: Any) -> Any:
    """Return the QIIME 2 type for `hint`. `constraint` holds its choices or (minimum, maximum)."""
    python_type = _to_view_type(hint)
    if any(get_origin(member) is list for member in get_args(hint)):
        return List[_to_primitive_type(python_type, constraint)]
    if python_type is bool:
        return Bool
    if python_type is str:
        return Str if constraint is None else Str % Choices(list(constraint))
    return (Float if python_type is float else Int) % Range(
        *constraint, inclusive_end=constraint[1] is not None
    )


def _get_settings_classes(function: Callable[..., Any]) -> dict[str, type[Settings]]:
    """Return the `Settings` class of each argument of `function` that is annotated with one."""
    hints = function.__annotations__.items()
    return {name: hint for name, hint in hints if isclass(hint) and issubclass(hint, Settings)}


def _flatten_signature(
    function: Callable[..., Any], action_kind: _ActionKind
) -> Callable[..., Any]:
    """Wrap `function` in the signature that QIIME 2 expects: one argument per parameter."""
    settings_classes = _get_settings_classes(function)
    original_parameters = signature(function).parameters
    defaults_and_hints = {
        name: (parameter.default, parameter.annotation)
        for name, parameter in original_parameters.items()
        if name not in settings_classes
    }
    hints = {
        name: hint
        for settings_class in settings_classes.values()
        for name, hint in get_type_hints(settings_class).items()
    }
    defaults_and_hints |= {
        field.name: (field.default, hints[field.name])
        for settings_class in settings_classes.values()
        for field in fields(settings_class)
    }
    names = sorted(defaults_and_hints, key=lambda name: _TRAILING_PARAMETER_ORDER.get(name, 0))

    def call_function(arguments: dict[str, Any]) -> Any:
        settings = {
            name: settings_class(
                **{field.name: arguments[field.name] for field in fields(settings_class)}
            )
            for name, settings_class in settings_classes.items()
        }
        return function(
            **{name: arguments[name] for name in original_parameters if name in arguments},
            **settings,
        )

    # The framework rebuilds actions from their code objects, so a `__signature__` has no effect.
    action: Callable[..., Any] = FunctionMaker.create(
        f"{function.__name__}({', '.join(names)})",
        "return _call_function(locals())",
        {"_call_function": call_function},
        defaults=tuple(
            defaults_and_hints[name][0]
            for name in names
            if defaults_and_hints[name][0] is not Parameter.empty
        ),
        module=function.__module__,
        addsource=False,
    )
    # A pipeline takes artifacts, not views, and must have no annotations.
    if action_kind != "pipeline":
        action.__annotations__ = {
            name: _to_view_type(defaults_and_hints[name][1]) for name in names
        }
        action.__annotations__["return"] = _to_view_type(function.__annotations__["return"])
    return action


def _to_view_type(hint: Any) -> Any:
    """Reduce `hint` to the plain class that QIIME 2 should view an artifact as."""
    members = [member for member in get_args(hint) if member is not NoneType]
    if get_origin(hint) is tuple:
        return tuple(members)
    if get_origin(hint) in (list, UnionType):
        return _to_view_type(members[0]) if len(members) == 1 else Stored
    return hint
