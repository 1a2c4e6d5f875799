"""Checking a frozen dataclass of settings against its own annotations."""

import dataclasses
import typing
from typing import Any

import msgspec

from prep.errors import PrepError


def check_settings(settings: Any, *unchecked: str, **ranges: tuple[float, float]) -> None:
    """Raise for a field of the wrong type or outside its range, and put the rest in their declared form."""
    hints = typing.get_type_hints(type(settings))
    for field in dataclasses.fields(settings):
        name, hint, value = field.name, hints[field.name], getattr(settings, field.name)
        if name in unchecked:
            continue
        try:
            value = msgspec.convert(value.tolist() if hasattr(value, "tolist") else value, hint)
        except msgspec.ValidationError as error:
            choices = [str(choice) for choice in _choices(hint)]
            advice = f"Choose from {', '.join(choices)}" if choices else str(error).replace("`", "")
            raise PrepError(f"{name} can't be {value!r}. {advice}.") from None
        if name in ranges and value is not None and not ranges[name][0] <= value <= ranges[name][1]:
            raise PrepError(f"{name} is {value}, but it must be from {ranges[name][0]:,} to {ranges[name][1]:,}.")
        object.__setattr__(settings, name, value)


def _choices(hint: Any) -> list[Any]:
    if typing.get_origin(hint) is typing.Literal:
        return list(typing.get_args(hint))
    return [choice for part in typing.get_args(hint) for choice in _choices(part)]
