"""python billing.py BOOTSTRAP POOL DATABASE

Bills each turn once, with a plain Kafka client. The pool needs `drainline init --format json`.
"""

import json
import sqlite3
import sys
from contextlib import closing, suppress

from confluent_kafka import Consumer, KafkaException

BILLED = "completed", "failed", "cancelled", "aborted"


def bill(bootstrap: str, pool: str, db: sqlite3.Connection) -> None:
    db.execute("CREATE TABLE IF NOT EXISTS bills (event PRIMARY KEY, session, ms, tokens)")
    settings = {
        "bootstrap.servers": bootstrap,
        "group.id": f"{pool}-billing",
        "isolation.level": "read_committed",  # Or it would bill what a fenced worker wrote.
        "auto.offset.reset": "earliest",
        "enable.auto.offset.store": False,
    }
    with closing(Consumer(settings)) as consumer:
        consumer.subscribe([f"{pool}.completions"])
        while True:
            if (message := consumer.poll(1)) is None:
                continue
            if message.error():
                raise KafkaException(message.error())
            if not message.value().startswith(b"{"):
                sys.exit(f"{pool} writes Avro. Decode it with schemas/completion.avsc.")
            event = json.loads(message.value())
            if event["is_final"] and event["outcome"] in BILLED:
                tokens = event["annotations"].get("output_tokens", 0)
                row = event["event_id"], event["session"], event["ran_ms"], tokens
                with db:  # A restart reads some events again, and their ids keep them out.
                    db.execute("INSERT OR IGNORE INTO bills VALUES (?, ?, ?, ?)", row)
            consumer.store_offsets(message)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    with suppress(KeyboardInterrupt):
        bill(sys.argv[1], sys.argv[2], sqlite3.connect(sys.argv[3]))
