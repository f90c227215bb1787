"""Idempotency keys."""

import hashlib
import json


def key(pool_id: str, session: str, first_offset: int, call: str) -> str:
    """The same for every attempt and retry of one call, and for no other. Never from the token."""
    return hashlib.sha256(json.dumps([pool_id, session, first_offset, call]).encode()).hexdigest()[
        :32
    ]
