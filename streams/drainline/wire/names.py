"""The Kafka names of one pool. All start with `POOL.`, so one prefixed ACL can cover them."""

from drainline.protocol.limits import check_pool_name


class Names:
    def __init__(self, pool: str) -> None:
        self.pool = check_pool_name(pool)
        self.turns = f"{pool}.turns"
        self.journal = f"{pool}.journal"
        self.completions = f"{pool}.completions"
        self.control = f"{pool}.control"
        self.maintenance = f"{pool}.maintenance"
        self.frontiers = f"{pool}.frontiers"
        self.chunks = f"{pool}.chunks"
        self.queries = f"{pool}.queries"
        self.replies = f"{pool}.replies"
        self.limits = f"{pool}.limits"
        self.changelog = f"{pool}.ledger-changelog"
        self.worker_group = f"{pool}.workers"
        self.version_group_prefix = f"{pool}.version."
        self.ledger_group = f"{pool}.ledger"
        self.reader_group = f"{pool}.readers"
        """Never joined. A consumer needs a group id even when it assigns partitions itself."""
        self.writer_prefix = f"{pool}.writer."

    def version_group(self, version: str) -> str:
        return self.version_group_prefix + version

    def writer(self, process: str, number: int) -> str:
        return f"{self.writer_prefix}{process}.{number}"
