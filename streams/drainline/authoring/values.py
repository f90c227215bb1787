"""Between users' types and the JSON that is recorded."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence, Set
from datetime import date, time, timedelta
from enum import Enum
from functools import lru_cache, partial
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

from drainline.errors import InvalidInput
from drainline.protocol import jsonvalue


class Typed:
    """Any type that Pydantic validates."""

    def __init__(self, model: Any) -> None:
        import pydantic  # Slow to import, and most commands never need it.

        self._invalid = pydantic.ValidationError
        try:
            self._adapter = pydantic.TypeAdapter(model)
        except pydantic.PydanticUserError as error:
            raise InvalidInput(
                f"{model!r} cannot be validated. Give a Pydantic model, a dataclass or a type."
            ) from error

    def parse(self, text: str, what: str = "The input") -> Any:
        try:
            return self._adapter.validate_json(text)
        except self._invalid as error:
            faults = "; ".join(
                f"{'.'.join(map(str, fault['loc'])) or 'the value'}: {fault['msg']}"
                for fault in error.errors()[:10]
            )
            raise InvalidInput(f"{what} is not a valid {error.title} ({faults}).") from None

    def plain(self, value: Any) -> Any:
        return self._adapter.dump_python(value, mode="json", by_alias=True, warnings=False)


@lru_cache(maxsize=256)
def typed(model: Any) -> Typed:
    return Typed(model)


def dump_result(value: Any, returns: Any) -> str:
    return jsonvalue.dumps(value if returns is None else typed(returns).plain(value), "The result")


def load_result(text: str, returns: Any) -> Any:
    return jsonvalue.read(text) if returns is None else typed(returns).parse(text, "The result")


def digest(arguments: Sequence[Any]) -> str:
    """Tells whether a replay passes the same data. A client or a connection counts by its type."""
    text = json.dumps(_canonical(arguments)) if arguments else "[]"
    return hashlib.sha256(text.encode()).hexdigest()[:32]


_BY_TEXT = (Number, bytes, bytearray, date, time, timedelta, UUID, Enum, PurePath)


def _canonical(value: Any, around: tuple[int, ...] = ()) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, _BY_TEXT):
        return str(value)
    by_type = f"<{type(value).__name__}>"
    if id(value) in around:
        return by_type
    inner = partial(_canonical, around=(*around, id(value)))
    if isinstance(value, Mapping | Set):
        items = value.items() if isinstance(value, Mapping) else value
        return sorted(json.dumps(inner(item)) for item in items)
    if isinstance(value, Sequence):
        return [inner(item) for item in value]
    dump: Callable[[], Any] | None = getattr(type(value), "model_dump", None) and value.model_dump
    if dump is not None:
        return inner(dump())
    # A dataclass that is equal only to itself, such as the turn, is an object and not data.
    if dataclasses.is_dataclass(value) and type(value).__eq__ is not object.__eq__:
        compared = (field.name for field in dataclasses.fields(value) if field.compare)
        return inner({name: getattr(value, name) for name in compared})
    return by_type
