"""Records as a later release would write them."""

import json

MESSAGE = "has format 60, and this Drainline reads only up to"
COMMAND = b'{"format_version": 60, "action": "teleport", "whither": "moon"}'
AVRO = b"\xc3\x01" + b"unknown!" + bytes([2 * 60]) + b"fields that nobody has thought of"
FRAMED = b"\0\0\0\0\x09" + AVRO[10:]
JSON = json.dumps({"format_version": 60, "novel": True}).encode()
