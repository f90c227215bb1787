import pytest

from tests.ops.shop import Shop
from tests.support.memory_site import open_site


@pytest.fixture
async def site():
    """A pool of two partitions in memory, on which nothing runs yet."""
    async with open_site() as opened:
        yield opened


@pytest.fixture
async def running(site):
    """The same pool with a ledger, and with the worker w1 owning both partitions."""
    site.ledger()
    await site.start("w1")
    await site.owners("w1")
    return site


@pytest.fixture
async def pair(site):
    """The same pool with a ledger, and with w1 and w2 owning one partition each."""
    site.ledger()
    await site.start("w1", "w2")
    site.home = (await site.owners("w1", "w2")).index("w1")
    return site


@pytest.fixture
async def shop(site):
    """The pool with the handler of `Shop`, and w1 but no ledger."""
    shop = Shop(site)
    await site.start("w1")
    return shop
