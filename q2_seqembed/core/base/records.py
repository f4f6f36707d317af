"""Small typed records, stored as JSON: `write_record` writes one, and `read_record` reads it."""

from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from .storage import require_valid


class Key(NamedTuple):
    """In `Annotated[type, Key("name")]`, the stored key of a field, whatever the field's name."""

    name: str


def write_record(value: Any) -> Any:
    """Return `value` with each dataclass in it as a dict by stored key."""
    value_type: Any = type(value)
    if _is_record_type(value_type):
        names = _get_field_names(value_type)
        return {key: write_record(getattr(value, name)) for key, name in names.items()}
    if isinstance(value, list):
        return [write_record(item) for item in value]
    if isinstance(value, dict):
        return {key: write_record(item) for key, item in value.items()}
    return value


def read_record(expected_type: Any, value: Any) -> Any:
    """Convert the parsed JSON `value` to `expected_type`: a dataclass, union, list, dict or scalar.

    A field that `value` lacks takes its default, so a new field with a default needs no migration.
    """
    type_arguments = get_args(expected_type)
    if isinstance(expected_type, UnionType):
        expected_type = next(
            (member for member in type_arguments if _matches_type(member, value)), type_arguments[0]
        )
        return read_record(expected_type, value)
    require_valid(
        _matches_type(expected_type, value),
        f"its manifest has {str(value)[:40]!r} in the wrong place",
    )
    if _is_record_type(expected_type):
        hints, names = get_type_hints(expected_type), _get_field_names(expected_type)
        return expected_type(
            **{names[k]: read_record(hints[names[k]], item) for k, item in value.items()}
        )
    if get_origin(expected_type) is list:
        return [read_record(type_arguments[0], item) for item in value]
    if get_origin(expected_type) is dict:
        return {name: read_record(type_arguments[1], item) for name, item in value.items()}
    return value


def _is_record_type(expected_type: Any) -> bool:
    return isinstance(expected_type, type) and is_dataclass(expected_type)


def _matches_type(expected_type: Any, value: Any) -> bool:
    if _is_record_type(expected_type):
        return isinstance(value, dict) and set(value) <= set(_get_field_names(expected_type))
    return isinstance(
        value, int | float if expected_type is float else get_origin(expected_type) or expected_type
    )


@cache
def _get_field_names(record_type: Any) -> dict[str, str]:
    """Return the field names by stored key. A field with no `Key` is stored under its name."""
    hints = get_type_hints(record_type, include_extras=True)
    names = {}
    for field in fields(record_type):
        keys = [item.name for item in get_args(hints[field.name]) if isinstance(item, Key)]
        names[keys[0] if keys else field.name] = field.name
    return names
