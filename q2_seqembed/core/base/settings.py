"""Settings declared once, with help and valid ranges, for the QIIME 2 actions and `python -m`."""

from dataclasses import dataclass, field, fields
from typing import Any


def define_setting(
    default: Any, description: str, allowed_values: tuple[Any, ...] | None = None
) -> Any:
    """Return a dataclass field with help text and validation metadata.

    `allowed_values` is `(minimum, maximum)`, where a maximum of None is unbounded, or a tuple of
    string choices.
    """
    return field(default=default, metadata={"description": description, "within": allowed_values})


@dataclass(frozen=True, kw_only=True)
class Settings:
    seed: int = define_setting(
        0, "Seeds the random steps. The same seed gives the same result on a CPU.", (0, 2**31 - 1)
    )

    def __post_init__(self) -> None:
        for setting_field in fields(self):
            field_value = getattr(self, setting_field.name)
            allowed_values = setting_field.metadata["within"]
            for value in field_value if isinstance(field_value, list) else [field_value]:
                if allowed_values is not None and value is not None:
                    _validate_setting(setting_field.name, value, allowed_values)


def _validate_setting(name: str, value: Any, allowed_values: tuple[Any, ...]) -> None:
    if isinstance(allowed_values[0], str):
        if value not in allowed_values:
            raise ValueError(f"{name} is {value!r}. Expected one of {', '.join(allowed_values)}.")
    elif (
        not allowed_values[0]
        <= value
        <= (value if allowed_values[1] is None else allowed_values[1])
    ):
        upper_bound_text = "or more" if allowed_values[1] is None else f"to {allowed_values[1]}"
        raise ValueError(f"{name} is {value}. Expected {allowed_values[0]} {upper_bound_text}.")
