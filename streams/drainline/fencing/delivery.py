"""The sender's side of a fenced HTTP delivery, and the headers that both sides use."""

import base64
import http.client
import json
import ssl
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from drainline.authoring.effect import Effect, Happened
from drainline.errors import InvalidInput, OutcomeUnknown, StaleToken
from drainline.fencing.claims import Claim, Credential, finding, plain
from drainline.protocol.durations import Duration, to_seconds

SESSION = "Drainline-Session"
TOKEN = "Drainline-Token"
KEY = "Idempotency-Key"
HIGHEST = "Drainline-Highest"
VERDICT = "Drainline-Fence"
"""On the middleware's own answers, to tell them from those of the app or a proxy."""
RECONCILE_PATH = "/.drainline/reconcile"


@dataclass(frozen=True)
class Reply:
    """The response that the receiving service stored for a key."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes

    def stored(self) -> dict[str, Any]:
        body = base64.b64encode(self.body).decode()
        return {"status": self.status, "headers": self.headers, "body": body}

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "Reply":
        headers = [(name, value) for name, value in stored["headers"]]
        return cls(stored["status"], headers, base64.b64decode(stored["body"]))


def delivery_headers(credential: Credential) -> dict[str, str]:
    """The headers for one request to a service behind `FenceMiddleware`."""
    claim = Claim.of(credential)
    headers = {SESSION: plain(claim.session), TOKEN: str(claim.token)}
    if claim.key is not None:
        headers[KEY] = plain(claim.key)
    return headers


def raise_if_stale(response: Any) -> None:
    """Turn the middleware's 409 into `StaleToken`, given any client's response with `headers`."""
    headers = response.headers
    if headers.get(VERDICT) == "stale":
        raise StaleToken(unquote(headers[SESSION]), int(headers[TOKEN]), int(headers[HIGHEST]))


def delivery_reconciler(
    url: str | Callable[[Any], str],
    *,
    headers: Mapping[str, str] | Callable[[Any], Mapping[str, str]] | None = None,
    result: Callable[[Reply], Any] | None = None,
    timeout: Duration = "60s",
    context: ssl.SSLContext | None = None,
) -> Callable[..., Happened]:
    """A reconciler that asks the service whose root is at `url`.

    `url` and `headers` (for authentication) may be functions of `effect.deps`. `result` makes the
    effect's result from the stored reply, or raises `NotHappened`. By default, a 2xx gives its
    body, as JSON if it is, and any other reply stays unknown.
    """
    seconds = to_seconds(timeout, "The timeout")

    def reconcile(effect: Effect, *_: object) -> Happened:
        claim = Claim.keyed(effect)
        root = url(effect.deps) if callable(url) else url
        extra = headers(effect.deps) if callable(headers) else headers or {}
        connection, path = _connect(root, seconds, context)
        service = f"The service at {connection.host}:{connection.port}"
        try:
            with closing(connection):
                connection.request("POST", path, headers={**extra, **delivery_headers(claim)})
                response = connection.getresponse()
                body = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise OutcomeUnknown(f"{service} did not answer ({error}). Ask again later.") from error
        raise_if_stale(response)
        match response.headers.get(VERDICT):
            case "happened":
                return Happened((result or _body)(Reply.restore(json.loads(body))))
            case "not-happened":
                return finding(claim, None)
            case None:
                raise OutcomeUnknown(
                    f"{service} answered {response.status}, and not from its fence. Check that "
                    "the URL is the root of an app behind FenceMiddleware, and the credentials."
                )
            case _:
                raise OutcomeUnknown(json.loads(body)["detail"])

    return reconcile


def _connect(
    root: str, timeout: float, context: ssl.SSLContext | None
) -> tuple[http.client.HTTPConnection, str]:
    try:
        parts = urlsplit(root)
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or parts.scheme not in ("http", "https"):
        raise InvalidInput("The service's URL cannot be used. Give one like https://host:port.")
    path = parts.path.rstrip("/") + RECONCILE_PATH
    if parts.scheme == "https":
        secure = http.client.HTTPSConnection(host, port or 443, timeout=timeout, context=context)
        return secure, path
    return http.client.HTTPConnection(host, port or 80, timeout=timeout), path


def _body(reply: Reply) -> Any:
    if not 200 <= reply.status < 300:
        raise OutcomeUnknown(
            f"The service answered the delivery with {reply.status}, and only the app knows what "
            "that means. Give the reconciler a `result` function, or use `drainline resolve`."
        )
    try:
        return json.loads(reply.body)
    except ValueError:
        return reply.body.decode(errors="replace") or None
