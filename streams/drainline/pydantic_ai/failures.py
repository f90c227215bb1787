"""Pydantic AI's own errors keep their class through a step, since fallbacks go by it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic_ai.exceptions import AgentRunError, UserError
from pydantic_core import to_jsonable_python

from drainline.errors import StepFailed
from drainline.protocol.limits import MAX_ERROR

_FAMILIES = AgentRunError, UserError
_LONGEST_FIELD = MAX_ERROR // 8


class AgentError(Exception):
    """Its message is all that a step records, so it holds the original as JSON."""


@contextmanager
def described() -> Iterator[None]:
    try:
        yield
    except _FAMILIES as error:
        fields = {k: _brief(v) for k, v in vars(error).items() if not k.startswith("_")}
        original = [type(error).__qualname__, _brief(str(error)), fields]
        raise AgentError(json.dumps(original, ensure_ascii=False)) from error


def revived(failed: StepFailed) -> Exception:
    """The same error in the first run as in a replay."""
    kind, _, text = failed.error.partition(": ")
    try:
        name, message, fields = json.loads(text if kind == AgentError.__name__ else "")
    except ValueError:
        return failed
    classes: list[type[Exception]] = list(_FAMILIES)
    for each in classes:
        if each.__qualname__ == name:
            error = each.__new__(each, message)
            vars(error).update(fields)
            return error
        classes += each.__subclasses__()
    return failed


def _brief(value: object) -> object:
    plain = to_jsonable_python(value, fallback=str, inf_nan_mode="null", bytes_mode="base64")
    return plain if len(str(plain)) <= _LONGEST_FIELD else str(plain)[:_LONGEST_FIELD]
