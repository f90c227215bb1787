"""Which partition a session lives on."""

import struct
from functools import lru_cache

_M = 0x5BD1E995
_MASK = 0xFFFFFFFF


@lru_cache(maxsize=8192)
def home(session: str, partitions: int) -> int:
    return partition_for(session.encode(), partitions)


def partition_for(key: bytes, partitions: int) -> int:
    """The partition that Kafka's Java producer picks for this key."""
    return (_murmur2(key) & 0x7FFFFFFF) % partitions


def _murmur2(data: bytes) -> int:
    words, spare = divmod(len(data), 4)
    h = 0x9747B28C ^ len(data)
    for k in struct.unpack_from(f"<{words}I", data):
        k = k * _M & _MASK
        h = (h * _M ^ (k ^ k >> 24) * _M) & _MASK
    if spare:
        h = (h ^ int.from_bytes(data[-spare:], "little")) * _M & _MASK
    h = (h ^ h >> 13) * _M & _MASK
    return h ^ h >> 15
