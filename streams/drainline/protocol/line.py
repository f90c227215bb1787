"""Who is next, when tenants take turns at something scarce: a worker's slots, or a limit."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class Tenant:
    name: str
    turn: int
    """Lower for one that last held one, or began to wait, longer ago."""
    holding: int = 0
    waiting: int = 0
    places: list["Place[Any]"] = field(default_factory=list)
    """A heap. Those that the line no longer has are dropped as they come up."""
    rank: tuple[bool, int, int] | None = None


class Place(NamedTuple, Generic[T]):
    new: bool
    since: int
    number: int
    session: str
    value: T
    tenant: Tenant


class Line(Generic[T]):
    """Sessions that wait. The next is of the tenant that holds least, and of those, the one whose
    turn it is. Within a tenant the oldest goes first. One that is not new goes before any that is.
    """

    def __init__(self, tenant_of: Callable[[str], str], most: int | None = None) -> None:
        """No tenant is served while it holds `most`."""
        self.claims = 0
        """How many are held, or would be if there were enough."""
        self._tenant_of, self._most = tenant_of, most or 1 << 62
        self._places: dict[str, Place[T]] = {}
        self._tenants: dict[str, Tenant] = {}
        self._ranks: list[tuple[tuple[bool, int, int], int, Tenant]] = []
        self._numbers = itertools.count()

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Place[T]]:
        return iter(self._places.values())

    def __contains__(self, session: str) -> bool:
        return session in self._places

    def claims_its_most(self, session: str) -> bool:
        tenant = self._tenants.get(self._tenant_of(session))
        return tenant is not None and tenant.holding + tenant.waiting >= self._most

    def holds_its_most(self, session: str) -> bool:
        tenant = self._tenants.get(self._tenant_of(session))
        return tenant is not None and tenant.holding >= self._most

    def add(self, session: str, value: T, since: int, *, new: bool = True) -> None:
        """A session that waits already keeps its tenant's turn."""
        old = self._places.get(session)
        if old is None or old.value != value or old.new != new:
            tenant = old.tenant if old else self._tenant(session)
            place = Place(
                new, old.since if old else since, next(self._numbers), session, value, tenant
            )
            self._places[session] = place
            heapq.heappush(tenant.places, place)
            self._change(tenant, waiting=old is None)

    def discard(self, session: str) -> None:
        if place := self._places.pop(session, None):
            self._change(place.tenant, waiting=-1)

    def next(self) -> Place[T] | None:
        """It waits until it is discarded or served."""
        while self._ranks:
            rank, _, tenant = self._ranks[0]
            if rank is tenant.rank:
                return self._places[tenant.places[0].session]
            heapq.heappop(self._ranks)
        return None

    def serve(self, session: str) -> Tenant:
        """It holds one until its tenant is given to `release`, and no longer waits."""
        place = self._places.pop(session, None)
        tenant = place.tenant if place else self._tenant(session)
        tenant.turn = next(self._numbers)
        self._change(tenant, holding=1, waiting=-(place is not None))
        return tenant

    def release(self, tenant: Tenant) -> None:
        tenant.turn = next(self._numbers)
        self._change(tenant, holding=-1)

    def _tenant(self, session: str) -> Tenant:
        name = self._tenant_of(session)
        if (tenant := self._tenants.get(name)) is None:
            tenant = self._tenants[name] = Tenant(name, next(self._numbers))
        return tenant

    def _change(self, tenant: Tenant, *, holding: int = 0, waiting: int = 0) -> None:
        before = min(tenant.holding + tenant.waiting, self._most)
        tenant.holding += holding
        tenant.waiting += waiting
        self.claims += min(tenant.holding + tenant.waiting, self._most) - before
        places = tenant.places
        while places and self._places.get(places[0].session) is not places[0]:
            heapq.heappop(places)
        if not places or tenant.holding >= self._most:
            tenant.rank = None
            if not (places or tenant.holding):
                del self._tenants[tenant.name]
        elif (rank := (places[0].new, tenant.holding, tenant.turn)) != tenant.rank:
            tenant.rank = rank
            heapq.heappush(self._ranks, (rank, next(self._numbers), tenant))
            if len(self._ranks) > 2 * len(self._tenants) + 64:
                self._ranks = [each for each in self._ranks if each[0] is each[2].rank]
                heapq.heapify(self._ranks)
