"""The durable calls of a turn: steps, effects and waits."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Concatenate, Protocol, TypeVar, overload

from drainline.authoring.effect import Effect, Happened
from drainline.authoring.values import typed
from drainline.errors import InvalidInput
from drainline.protocol import limits
from drainline.protocol.durations import Duration, to_ms

T = TypeVar("T")
Reconciler = Callable[Concatenate[Effect, ...], Happened | Awaitable[Happened]]

_LONGEST_BACKOFF_MS = 60_000
_ESCAPES = str.maketrans({"%": "%25", "/": "%2F", "#": "%23"})


@dataclass(frozen=True)
class Retry:
    """Try up to `attempts` times in all, if the error is one of `on`.

    The pause starts at `backoff` and doubles, up to a minute.
    """

    attempts: int = 3
    on: type[BaseException] | tuple[type[BaseException], ...] = Exception
    backoff: Duration = "500ms"

    def __post_init__(self) -> None:
        if not isinstance(self.attempts, int) or self.attempts < 1:
            raise InvalidInput(f"attempts is {self.attempts!r}. Give a whole number from 1.")
        if isinstance(self.on, list | set):
            object.__setattr__(self, "on", tuple(self.on))
        kinds = self.on if isinstance(self.on, tuple) else (self.on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
            raise InvalidInput(f"on is {self.on!r}. Give an exception class, or a tuple of them.")
        to_ms(self.backoff, "backoff")

    def pause_ms(self, tries: int) -> int:
        """The pause after this many tries."""
        first = to_ms(self.backoff)
        return min(first << min(tries - 1, 30), max(first, _LONGEST_BACKOFF_MS))


@dataclass
class Call:
    """A step or an effect, as the handler asked for it."""

    path: str
    name: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    retry: Retry | None
    timeout_ms: int | None
    returns: Any
    reconcile: Reconciler | None = None
    idempotent_ms: int | None = None


class Notes(Protocol):
    """For a framework that resumes from its own checkpoints, and so does not repeat its calls."""

    def resume(self, scope: str) -> list[Any]:
        """What earlier attempts wrote under this scope, in order. It replaces their replay."""

    async def write(self, path: str, value: Any) -> None:
        """Record finished work as a step's result. Unlike a step, no drain comes before it."""

    async def boundary(self) -> None:
        """Where the turn may move to another worker, or hear of a cancel."""

    def stream(self, path: str, chunk: Any, reset: bool = False) -> None:
        """A chunk that a replay withdraws, unless a note of this path was written."""

    def rewind(self, scope: str) -> None:
        """The calls of this scope are about to be made again, and must get what they recorded."""


class Runner(Protocol):
    """The runtime's side of a turn."""

    async def step(self, call: Call) -> Any: ...
    async def effect(self, call: Call) -> Any: ...
    async def wait(self, path: str, name: str | None, request: Any, timeout_ms: int | None) -> Any:
        """Without a name, this sleeps."""

    def send(self, session: str, fields: dict[str, Any]) -> str: ...
    def publish(self, topic: str, value: Any, key: str | bytes | None) -> None: ...
    def stream(self, chunk: Any) -> None: ...
    def annotate(self, values: dict[str, Any]) -> None: ...
    @property
    def notes(self) -> Notes: ...


class Steps:
    """Calls are known by scope, name and occurrence, so a replay must repeat them in order."""

    def __init__(self, runner: Callable[[], Runner], prefix: str = "") -> None:
        self._runner, self._prefix = runner, prefix

    def scope(self, name: str) -> "Steps":
        """Steps, effects and waits under a prefix. Give each concurrent branch its own."""
        return Steps(self._runner, f"{self._path(name)}/")

    @overload
    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *arguments: Any,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        returns: type[T],
    ) -> T: ...
    @overload
    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *arguments: Any,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        returns: Any = None,
    ) -> Any: ...
    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *arguments: Any,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        returns: Any = None,
    ) -> Any:
        """Run something that is safe to repeat, and record its result for any later attempt.

        The result passes through JSON, on the first run too, and then through `returns` if that
        names a type. A plain function runs in a thread. Raises `StepFailed`.
        """
        call = self._call(name, function, arguments, retry, timeout, returns)
        return await self._runner().step(call)

    async def effect(
        self,
        name: str,
        function: Callable[Concatenate[Effect, ...], Any],
        /,
        *arguments: Any,
        reconcile: Reconciler | None = None,
        idempotent_for: Duration | None = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        returns: Any = None,
    ) -> Any:
        """Run `function(effect, *arguments)`, which changes the world, once its intent is durable.

        If it raises `NotHappened`, this raises `StepFailed`. After any other error, a timeout or a
        crash, nobody knows what happened: it is sent again within `idempotent_for`, else
        `reconcile(effect, *arguments)` is asked, else the turn stops for `drainline resolve`.
        """
        call = self._call(name, function, arguments, retry, timeout, returns)
        if reconcile is not None and not callable(reconcile):
            raise InvalidInput(f"reconcile of effect {name!r} must be a function.")
        _check_takes(function, arguments, f"The function of effect {name!r}")
        if reconcile is not None:
            _check_takes(reconcile, arguments, f"The reconciler of effect {name!r}")
        call.reconcile, call.idempotent_ms = reconcile, _ms(idempotent_for, "idempotent_for")
        return await self._runner().effect(call)

    async def wait_for(
        self, name: str, *, request: Any = None, timeout: Duration | None = None
    ) -> Any:
        """Return the value of a signal of this name, or raise `TimeoutError`.

        The turn emits a `waiting` event with `request`, and parks: the handler is stopped, and runs
        again from its start when the signal comes. `timeout=0` only looks.
        """
        return await self._runner().wait(self._path(name), name, request, _ms(timeout, "timeout"))

    async def sleep(self, duration: Duration) -> None:
        """Park the turn for this long, through any restart."""
        await self._runner().wait(f"{self._prefix}%sleep", None, None, to_ms(duration))

    def _call(
        self,
        name: str,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        retry: Retry | None,
        timeout: Duration | None,
        returns: Any,
    ) -> Call:
        if not callable(function):
            raise InvalidInput(
                f"{name!r} was given {type(function).__name__}, not a function. Pass the function "
                "and its arguments without calling it."
            )
        if retry is not None and not isinstance(retry, Retry):
            raise InvalidInput(f"retry of {name!r} is {retry!r}. Give drainline.Retry(attempts).")
        if returns is not None:
            typed(returns)  # Refuse a wrong type now, not after the call.
        timeout_ms = _ms(timeout, "timeout")
        return Call(self._path(name), name, function, arguments, retry, timeout_ms, returns)

    def _path(self, name: str) -> str:
        path = self._prefix + limits.check_id(name, "name").translate(_ESCAPES)
        return limits.check_id(path, "name with its scopes", limits.MAX_STEP_ID)


def _check_takes(function: Callable[..., Any], arguments: tuple[Any, ...], what: str) -> None:
    """Once the intent is written, even this slip would leave the outcome unknown."""
    code = function.__code__ if inspect.isfunction(function) else None
    if code and (code.co_argcount, code.co_kwonlyargcount) == (1 + len(arguments), 0):
        return  # The usual case, at a tenth of the cost.
    try:
        # A decorator may supply arguments of its own, so only the outermost signature counts.
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(None, *arguments)
    except TypeError as error:
        raise InvalidInput(
            f"{what} cannot be called ({error}). It must take an `Effect` first, then the "
            "arguments of the call."
        ) from None


def _ms(duration: Duration | None, what: str) -> int | None:
    return None if duration is None else to_ms(duration, what)
