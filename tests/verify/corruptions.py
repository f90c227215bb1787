"""Each corruption of a real log must be found, as what it is and as nothing else."""

import pytest

from drainline.verify import verify
from tests.verify.rig import NAMES, checks

WRITER, OUTCOME, DRAINED = "one-writer", "one-outcome", "no-false-drained"


class Corruptions(list):
    def breaks(self, guarantee, check, *variants):
        """Register a corruption. It may return the topic and offset that must be blamed."""

        def register(corrupt):
            for number, variant in enumerate(variants or [None]):
                arguments = () if variant is None else (variant,)
                name = f"{corrupt.__name__}-{number}"
                self.append(pytest.param((corrupt, arguments, guarantee, check), id=name))
            return corrupt

        return register


async def assert_found(forger, corrupt, arguments, guarantee, check):
    [as_of] = [entry.as_of for entry in await forger.entries(0) if hasattr(entry, "as_of")]
    blamed = await corrupt(forger, *arguments)
    report = await verify(forger.log, "p")
    assert (report.ok, checks(report)) == (False, [check])
    [violation] = report.violations
    assert (violation.guarantee, violation.partition) == (guarantee, 0)
    assert blamed in (None, (violation.topic, violation.offset))

    # From a checkpoint the same is found, unless it is about what the checkpoint stands in for.
    forger.log.cluster.delete_records(NAMES.journal, 0, as_of)
    is_old = corrupt.__name__.startswith("first_")
    assert (await verify(forger.log, "p")).violations == ([] if is_old else [violation])
