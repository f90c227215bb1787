"""OAuth tokens from the user's callback, shared by every client of a connection."""

import inspect
import logging
import math
import os
import pkgutil
import queue
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from drainline.errors import ClusterError, InvalidInput
from drainline.ports import Unavailable

logger = logging.getLogger("drainline.kafka")

_BEARER = re.compile(r"[\w.~+/-]+=*", re.ASCII)
_EXTENSION = re.compile(r"(?!auth=)[A-Za-z]+=[ -~]*")
_PATIENCE = 10.0
_RETRY = 1.0
_TRANSIT = 1.0
"""Seconds that a token must have left, to be sure of reaching a broker in time."""
_LATEST_EXPIRY = 1e11
"""Anything later is a time in milliseconds."""


class Token(NamedTuple):
    """As confluent-kafka takes it."""

    value: str
    expiry: float
    principal: str
    extensions: dict[str, str]

    def __repr__(self) -> str:
        return f"Token(expiry={self.expiry})"


class Tokens:
    """Calls the callback once half of the last token's life is over, on one thread at a time."""

    def __init__(self, callback: Callable[[str | None], object], config: str | None) -> None:
        self._callback, self._config = callback, config
        self._lock = threading.Lock()
        self._token: Token | None = None
        self._failure: ClusterError | None = None
        self._renewal = -math.inf

    def __call__(self) -> Token:
        with self._lock:
            if time.time() >= self._renewal:
                self._renew()
            if self._failure and (self._token is None or _is_over(self._token.expiry)):
                raise self._failure.with_traceback(None)
            assert self._token is not None
            return self._token

    def _renew(self) -> None:
        try:
            self._token, self._failure = self._fetch(), None
            self._renewal = (time.time() + self._token.expiry) / 2
        except ClusterError as error:
            self._failure, self._renewal = error, time.time() + _RETRY
            if self._token is not None:
                logger.warning("%s", error)  # Both Kafka clients swallow a renewal's error.

    def _fetch(self) -> Token:
        """A call that hangs cannot be ended, so it is left behind on a thread of its own."""
        answers: queue.SimpleQueue[object] = queue.SimpleQueue()

        def call() -> None:
            try:
                answers.put(self._callback(self._config))
            except BaseException as error:
                answers.put(error)

        threading.Thread(target=call, name="drainline-oauth", daemon=True).start()
        try:
            answer = answers.get(timeout=_PATIENCE)
        except queue.Empty:
            failure = f"gave no token within {_PATIENCE:g}s"
        else:
            if not isinstance(answer, BaseException):
                return _checked(answer)
            failure = f"raised {_without_message(answer)}"
        raise Unavailable(f"oauth_cb {failure}. Check it, and the service that it asks.")


class Bearer:
    """One client's `oauth_cb`. librdkafka goes on presenting a token that it could not renew."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._token = tokens()  # The client would wait ten seconds, and not say why none came.
        self._recovered = -math.inf

    def __call__(self, _config: object) -> Token:
        try:
            token = self._tokens()
        except ClusterError:
            # After an error, librdkafka would not ask again for ten seconds.
            return self._token._replace(expiry=time.time() + _RETRY)
        if _is_over(self._token.expiry):
            self._recovered = time.monotonic()
        self._token = token
        return token

    def lapsed(self) -> bool:
        """Whether a refusal that is reported now may have been of an expired token."""
        return _is_over(self._token.expiry) or time.monotonic() < self._recovered + _PATIENCE


def _is_over(expiry: float) -> bool:
    return time.time() + _TRANSIT >= expiry


def load_callback(place: str, target: object) -> Callable[[str | None], object]:
    """Import `module:function`, trying the current folder first."""
    if isinstance(target, str):
        if os.getcwd() not in sys.path:
            sys.path.insert(0, os.getcwd())
        try:
            target = pkgutil.resolve_name(target.strip())
        except Exception as error:
            raise InvalidInput(
                f"{place} sets oauth_cb, and importing it raised {_without_message(error)}. Give "
                "MODULE:FUNCTION, and run from the module's folder or install it."
            ) from None
    if not callable(target) or inspect.iscoroutinefunction(target):
        raise InvalidInput(
            f"{place} sets oauth_cb to no plain function. Give MODULE:FUNCTION, without `async`."
        )
    return target


def _checked(answer: object) -> Token:
    match answer:
        case [str(value), int(expiry) | float(expiry), *rest] if _BEARER.fullmatch(value):
            if not time.time() < expiry < _LATEST_EXPIRY:
                raise ClusterError(
                    "oauth_cb returned an expiry that is past, or is not in seconds since 1970. "
                    "Return a time such as time.time() + expires_in."
                )
            match rest:
                case []:
                    return Token(value, float(expiry), "", {})
                case [str(principal)]:
                    return Token(value, float(expiry), principal, {})
                case [str(principal), dict(more)]:
                    extensions = {str(name): str(text) for name, text in more.items()}
                    if not all(_EXTENSION.fullmatch("=".join(pair)) for pair in extensions.items()):
                        raise ClusterError(
                            "oauth_cb returned an extension that SASL forbids. Use only letters in "
                            "names, and printable ASCII in values."
                        )
                    return Token(value, float(expiry), principal, extensions)
    raise ClusterError(
        "oauth_cb returned no usable token. Return (token, expiry) or "
        "(token, expiry, principal, extensions), with no 'Bearer ' before the token."
    )


def _without_message(error: BaseException) -> str:
    """An HTTP client's message can quote a URL or a response that holds a secret."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename not in (__file__, pkgutil.__file__) and "importlib" not in frame.filename
    ]
    where = f" at {Path(frames[0].filename).name}:{frames[0].lineno}" if frames else ""
    return f"{type(error).__name__}{where}"
