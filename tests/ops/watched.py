import pytest

from tests.support.memory_site import eventually


class Watched:
    """A drain in the background, with the reports that it has shown."""

    def __init__(self, site, **options):
        self.reports = []
        self.task = site.spawn(site.operator.drain(on_progress=self.reports.append, **options))

    async def shows(self, check):
        async def found():
            if self.task.done():
                pytest.fail(f"The drain ended as {self.task.result()}")
            return self.reports and check(self.reports[-1]) and self.reports[-1]

        return await eventually(found)

    async def blocked_by(self, *kinds):
        return await self.shows(lambda last: {each.kind for each in last.blockers} == set(kinds))
