"""Reports on the limits topic."""

from drainline.protocol.quotas.shares import Report, Usage
from drainline.wire import avro

_REPORT = avro.Codec(avro.load("report"), (Report, Usage))


def encode_report(report: Report) -> bytes:
    return _REPORT.encode(report)


def decode_report(data: bytes | None) -> Report:
    report: Report = _REPORT.decode(data or b"")
    return report
