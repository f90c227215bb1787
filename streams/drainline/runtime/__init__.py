"""The worker's loop. It reaches Kafka, the disk and the clock only through the ports.

A `Worker` outlives its writers. Each writer has a `Term`, with one `Committer` and a `Steward` for
each partition that it has business with. Handlers run in the `Scheduler`, which outlives them all.
"""
