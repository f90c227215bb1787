from tests.cli.conftest import shell as shell
from tests.fencing.conftest import postgres_url as postgres_url
from tests.fencing.conftest import redis_url as redis_url
