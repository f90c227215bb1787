"""The receiver's side of a fenced HTTP delivery."""

import asyncio
import hashlib
import json
import os
import re
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any
from urllib.parse import unquote_to_bytes

from drainline.errors import FenceTimeout, InvalidInput, OutcomeUnknown, StaleToken
from drainline.fencing.claims import Claim, plain
from drainline.fencing.delivery import HIGHEST, KEY, RECONCILE_PATH, SESSION, TOKEN, VERDICT, Reply
from drainline.fencing.directory import FenceDirectory, Folder
from drainline.fencing.flights import flight
from drainline.protocol.durations import Duration
from drainline.protocol.limits import MIB

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]


class _Refusal(Exception):
    def __init__(self, status: int, verdict: str, detail: str) -> None:
        self.reply = _answer(status, verdict, {"detail": detail})


class FenceMiddleware:
    """ASGI middleware that fences every request with a token, and demands one under `paths`.

    The server's processes share `directory`. `timeout` bounds the wait for requests in flight.
    """

    def __init__(
        self,
        app: App,
        directory: str | os.PathLike[str],
        *,
        paths: Iterable[str] = ("/",),
        timeout: Duration = "30s",
        max_body: int = 16 * MIB,
    ) -> None:
        self.app = app
        self._fence = FenceDirectory(directory, timeout=timeout)
        self._paths = tuple(map(_as_folder, [paths] if isinstance(paths, str) else paths))
        self._max_body = max_body

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not self._guards(scope):
            await self.app(scope, receive, send)
            return
        entered = False
        try:
            # Under any prefix, so that a question is never taken for a delivery.
            asks = scope["path"].endswith(RECONCILE_PATH)
            claim = _claim(scope, needs_key=asks)
            # Read first, or a sender frozen in mid-upload would hold up its successor.
            body = await self._body(receive)
            if body is None:
                return
            async with flight(self._fence, claim) as folder:
                reply = await asyncio.to_thread(_look, folder, claim, scope, body, asks)
                if reply is None:
                    entered = True
                    await self._call_app(folder, claim, scope, body, receive, send)
                    return
        except (_Refusal, StaleToken, FenceTimeout, OutcomeUnknown) as error:
            if entered:
                raise
            reply = _explain(error)
        await _send(reply, send)

    def _guards(self, scope: Message) -> bool:
        # A token counts on any path. Otherwise a reconciler could say "no" about a request that
        # had run unrecorded.
        return (
            bool(_values(scope, SESSION) or _values(scope, TOKEN))
            or _route(scope).startswith(self._paths)
            or _as_folder(scope["path"]).startswith(self._paths)
        )

    async def _body(self, receive: Receive) -> bytes | None:
        body = bytearray()
        while (message := await receive())["type"] == "http.request":
            body += message.get("body", b"")
            if len(body) > self._max_body:
                detail = f"The body has over {self._max_body:,} bytes. Raise the fence's max_body."
                raise _Refusal(413, "too-large", detail)
            if not message.get("more_body"):
                return bytes(body)
        return None

    async def _call_app(
        self, folder: Folder, claim: Claim, scope: Message, body: bytes, receive: Receive, out: Send
    ) -> None:
        unread: list[Message] = [{"type": "http.request", "body": body}]
        start: Message = {}
        content = bytearray()
        answered = asyncio.Event()

        async def read() -> Message:
            if unread:
                return unread.pop()
            # An app that heard of a dead sender would stop halfway, and leave its key unknown.
            if claim.key is not None:
                await answered.wait()
            return await receive()

        async def record(message: Message) -> None:
            if message["type"] == "http.response.start":
                start.update(message)
                return
            content.extend(message.get("body", b""))
            if message.get("more_body"):
                return
            pairs = start.get("headers", ())
            headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in pairs]
            reply = Reply(start["status"], headers, bytes(content))
            # A framework turns an exception into a 500, which says nothing of what was done.
            if reply.status < 500:
                stored = {"request": _fingerprint(scope, body), **reply.stored()}
                await asyncio.to_thread(folder.keep, claim, json.dumps(stored))
            answered.set()
            await _send(reply, out)

        if claim.key is None:
            await self.app(scope, read, out)
            return
        # Only a response made of plain messages can be stored.
        offered = (scope.get("extensions") or {}).items()
        extensions = {name: it for name, it in offered if not name.startswith("http.response.")}
        await self.app({**scope, "extensions": extensions}, read, record)


def _look(folder: Folder, claim: Claim, scope: Message, body: bytes, asks: bool) -> Reply | None:
    """The answer that the key already has. Without one, record that the app is about to run."""
    receipt = folder.receipt(claim.key)
    if receipt is None:
        if asks:
            return _answer(200, "not-happened", {})
        folder.keep(claim, None)
        return None
    stored = receipt.replay(claim)
    if asks:
        return _answer(200, "happened", stored)
    if stored["request"] != _fingerprint(scope, body):
        detail = f"The key {claim.key!r} was used for another request. Send one request per effect."
        raise _Refusal(422, "key-reused", detail)
    reply = Reply.restore(stored)
    return Reply(reply.status, [*reply.headers, (VERDICT.lower(), "replayed")], reply.body)


def _claim(scope: Message, *, needs_key: bool) -> Claim:
    def one(name: str) -> str:
        values = _values(scope, name)
        if len(values) != 1:
            raise InvalidInput(f"The request needs one {name} header, and has {len(values)}.")
        try:
            return unquote_to_bytes(values[0].strip()).decode()
        except UnicodeDecodeError:
            raise InvalidInput(f"The {name} header is not percent-encoded UTF-8.") from None

    try:
        session, token = one(SESSION), one(TOKEN)
        if not re.fullmatch(r"-?[0-9]{1,19}", token):
            raise InvalidInput(f"The {TOKEN} header is not a signed 64-bit integer.")
        return Claim(session, int(token), one(KEY) if needs_key or _values(scope, KEY) else None)
    except InvalidInput as error:
        advice = "drainline.fencing.delivery_headers makes the headers."
        raise _Refusal(400, "malformed", f"{error} {advice}") from None


def _values(scope: Message, header: str) -> list[bytes]:
    return [value for name, value in scope["headers"] if name.lower() == header.lower().encode()]


def _route(scope: Message) -> str:
    """The path below the app's mount point."""
    root = _as_folder(scope.get("root_path", ""))
    return "/" + _as_folder(scope["path"]).removeprefix(root).lstrip("/")


def _as_folder(path: str) -> str:
    return "/" + "".join(f"{part}/" for part in path.split("/") if part)


def _fingerprint(scope: Message, body: bytes) -> str:
    line = ascii((scope["method"], scope["path"], scope.get("query_string", b"")))
    return hashlib.sha256(line.encode() + body).hexdigest()


def _explain(error: Exception) -> Reply:
    match error:
        case _Refusal():
            return error.reply
        case StaleToken(session=session, token=token, highest=highest):
            facts = (SESSION, plain(session)), (TOKEN, str(token)), (HIGHEST, str(highest))
            return _answer(409, "stale", {"detail": str(error)}, *facts)
        case FenceTimeout():
            return _answer(503, "busy", {"detail": str(error)})
        case _:
            return _answer(500, "unknown", {"detail": str(error)})


def _answer(status: int, verdict: str, content: object, *extra: tuple[str, str]) -> Reply:
    body = json.dumps(content).encode()
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    headers += [(VERDICT, verdict), *extra]
    return Reply(status, [(name.lower(), value) for name, value in headers], body)


async def _send(reply: Reply, send: Send) -> None:
    headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in reply.headers]
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body})
