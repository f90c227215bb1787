"""Queries and their replies."""

from collections.abc import Iterable, Iterator

from drainline.protocol.queries import Query, Reply
from drainline.wire import avro, frames
from drainline.wire.journal import STORE_FORMAT

_QUERY = avro.Codec(avro.load("query"), (Query,))
_REPLY = avro.Codec(avro.load("reply"), (Reply,))
_SLICE = 256 << 10


def encode_query(query: Query) -> bytes:
    return _QUERY.encode(query)


def decode_query(data: bytes | None) -> Query:
    query: Query = _QUERY.decode(data or b"")
    return query


def encode_reply(reply: Reply) -> bytes:
    return _REPLY.encode(reply)


def decode_reply(data: bytes | None) -> Reply:
    reply: Reply = _REPLY.decode(data or b"")
    return reply


def replies_of(answer: str, values: Iterable[bytes]) -> Iterator[bytes]:
    slices = frames.slices(values, _SLICE)
    return (encode_reply(Reply(STORE_FORMAT, answer, *each)) for each in slices)
