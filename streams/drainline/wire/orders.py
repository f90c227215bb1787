"""Orders on the maintenance topic."""

from drainline.protocol.orders import Order
from drainline.wire import avro

_ORDER = avro.Codec(avro.load("order"), (Order,))


def encode_order(order: Order) -> bytes:
    return _ORDER.encode(order)


def decode_order(data: bytes | None) -> Order:
    order: Order = _ORDER.decode(data or b"")
    return order
