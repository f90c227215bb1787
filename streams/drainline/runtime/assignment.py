"""Which partitions this process should try to own, and on which it should borrow."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from drainline.runtime.context import Context
from drainline.runtime.hint import Hint
from drainline.runtime.tasks import Pulse, background


class Assignment:
    def __init__(
        self,
        context: Context,
        on_change: Callable[[], None],
        released: Callable[[Sequence[int]], Awaitable[None]],
    ) -> None:
        self._context, self._on_change = context, on_change
        names, version = context.names, context.identity.version
        self._owning = Hint(context, names.worker_group, self._may_own, self.changed, released)
        self._borrowing = Hint(
            context, names.version_group(version), self._may_borrow, self.changed
        )
        self._retiring = False
        self._mixed = -1, False
        self._changed = Pulse()

    def attended(self) -> set[int]:
        return self._owning.partitions() | self._borrowing.partitions()

    def wants(self, partition: int) -> bool:
        return self._owning.has(partition)

    def borrows(self, partition: int) -> bool:
        return self._borrowing.has(partition)

    def mixed(self) -> bool:
        """Whether a worker of another version is present."""
        control, version = self._context.control.state, self._context.identity.version
        if self._mixed[0] != control.offset:
            others = (p for p in control.present() if p.version != version and not p.fenced)
            self._mixed = control.offset, any(others)
        return self._mixed[1]

    def retire(self) -> None:
        self._retiring = True
        self.changed()

    def changed(self) -> None:
        self._changed.fire()
        self._on_change()

    async def confirm(self, positions: Mapping[int, int]) -> bool:
        return await self._owning.confirm(positions)

    async def run(self) -> None:
        async with background() as spawn:
            spawn(self._borrowing.run(self._changed))
            await self._owning.run(self._changed)

    def _may_own(self) -> bool:
        me = self._context.identity
        return not self._retiring and self._context.policy.lets_own(
            me.worker, me.process, me.version
        )

    def _may_borrow(self) -> bool:
        """Only while another version runs, because following a journal takes time and disk."""
        me = self._context.identity
        barred = self._retiring or self._context.policy.bars(me.worker, me.process)
        return self.mixed() and not barred
