"""python drain_worker.py BOOTSTRAP POOL WORKER [SECONDS]

Drains a worker with a plain Kafka client, and exits 0 once a ledger has put the proof on record.
"""

import json
import sys
import time
from contextlib import closing

from confluent_kafka import Consumer, Producer, TopicPartition


def drain(bootstrap: str, pool: str, worker: str, seconds: str = "330") -> None:
    topic, reports = f"{pool}.control", []
    command = {"action": "drain", "worker": worker, "deadline": "5m", "by": "drain_worker.py"}
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True})
    producer.produce(topic, json.dumps(command), on_delivery=lambda *report: reports.append(report))
    producer.flush(30)
    if not reports or reports[0][0]:
        sys.exit(f"Could not write to {topic}. Check the address and the pool's name.")

    # A new drain is named after its command's offset. One that is refused, or that joins an earlier
    # drain, gets no proof under that name.
    offset, give_up_at = reports[0][1].offset(), time.monotonic() + float(seconds)
    settings = {"bootstrap.servers": bootstrap, "group.id": f"{pool}.readers"}
    with closing(Consumer({**settings, "enable.auto.commit": False})) as consumer:
        consumer.assign([TopicPartition(topic, 0, offset)])
        while time.monotonic() < give_up_at:
            if (message := consumer.poll(0.5)) is not None and is_proof(message.value(), offset):
                print(f"{worker} is drained.")
                return
    sys.exit(f"No proof that {worker} is drained. `drainline status {pool}` says why.")


def is_proof(value: bytes | None, offset: int) -> bool:
    try:
        record = json.loads(value or b"")
        return (record["action"], record["drain"]) == ("drained", f"d{offset}")
    except (KeyError, TypeError, ValueError):
        return False


if __name__ == "__main__":
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    drain(*sys.argv[1:])
