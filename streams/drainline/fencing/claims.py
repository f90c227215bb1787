"""What every resource is shown (a claim), and what it keeps of an action (a receipt)."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import quote

from drainline.authoring.effect import Happened, NotHappened
from drainline.errors import InvalidInput, OutcomeUnknown, StaleToken
from drainline.protocol.limits import check_id


class Credential(Protocol):
    """An `Effect`, a `Session`, or anything else with a token and a `session` or an `id`."""

    @property
    def token(self) -> int: ...


@dataclass(frozen=True)
class Claim:
    """A credential's checked values at one moment. A `Session`'s own token keeps rising."""

    session: str
    token: int
    key: str | None = None

    def __post_init__(self) -> None:
        check_id(self.session, "session id")
        if type(self.token) is not int or not -(2**63) <= self.token < 2**63:
            raise InvalidInput(
                f"The token is {self.token!r:.40}, not a signed 64-bit integer. Pass the `Effect` "
                "or the `Session` that Drainline gave you."
            )
        if self.key is not None:
            check_id(self.key, "idempotency key")

    @classmethod
    def of(cls, credential: Credential) -> "Claim":
        session = getattr(credential, "session", getattr(credential, "id", None))
        if session is None or not hasattr(credential, "token"):
            raise InvalidInput(
                f"A {type(credential).__name__} has no session and token. Pass the `Effect` of "
                "`turn.effect`, or the `Session` of a session hook."
            )
        return cls(session, credential.token, getattr(credential, "key", None))

    @classmethod
    def keyed(cls, credential: Credential) -> "Claim":
        claim = cls.of(credential)
        if claim.key is None:
            raise InvalidInput("Only an action with a key can be reconciled. Pass an `Effect`.")
        return claim

    def against(self, highest: int) -> None:
        if self.token < highest:
            raise StaleToken(self.session, self.token, highest)


@dataclass(frozen=True)
class Receipt:
    """Written before an action starts, and given the result once the action is whole."""

    token: int
    at: float
    result: str | None
    """JSON text, or None if the action began and is not known to have ended."""

    def replay(self, claim: Claim) -> Any:
        if self.result is None:
            raise OutcomeUnknown(
                f"The action with key {claim.key!r} of session {claim.session!r} began and did "
                "not end, so part of it may stand. Look at the resource, then settle the turn "
                "with `drainline resolve`. To let it run again, `forget` the key first."
            )
        return json.loads(self.result)


def finding(claim: Claim, receipt: Receipt | None) -> Happened:
    """A reconciler's answer, from a receipt that was read after the fence was raised."""
    if receipt is None:
        raise NotHappened(f"The resource has no key {claim.key!r}, and refuses older attempts.")
    return Happened(receipt.replay(claim))


def expired(receipts: Mapping[str, Receipt], before: float) -> list[str]:
    """Which of one session's receipts can go.

    Those of its last attempt that acted stay whatever their age: an unknown effect holds its
    session, so they are the ones that a reconciler may still ask about.
    """
    last = max((receipt.token for receipt in receipts.values()), default=0)
    return [name for name, it in receipts.items() if it.token < last and it.at <= before]


def plain(text: str) -> str:
    """Percent-encode an id. PostgreSQL's text cannot hold NUL, nor a header a newline."""
    return quote(text, safe="")


def finished(result: Any) -> Any:
    """Refuse a coroutine from an action that nobody will await, which would count as done."""
    if inspect.iscoroutine(result):
        result.close()
        raise InvalidInput("The action is async, and this fence calls it without awaiting it.")
    return result


def to_json(result: Any) -> str:
    try:
        return json.dumps(result, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(
            f"The action's result is not JSON ({error}), so the action was not kept. "
            "Return None, or text, numbers, lists and dicts."
        ) from None
