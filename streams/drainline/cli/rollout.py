"""`rollout`: decide which version gets new turns, and compare versions."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from drainline.cli import output
from drainline.cli.operating import IfControlVersion, Reason, operate
from drainline.cli.options import AsJson, Bootstrap, KafkaConfig, PoolName, duration
from drainline.protocol.durations import describe

if TYPE_CHECKING:
    from drainline.ops.commanding import Receipt
    from drainline.ops.operator import Operator, Signed
    from drainline.ops.versions import RolloutReport, VersionReport

_OPERANDS = {"ramp": 2, "promote": 1, "rollback": 0, "show": 0}
_USAGE = "Give one of: ramp V PERCENT, promote V, rollback, show."


def rollout(
    pool: PoolName,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="ACTION", help="`ramp V PERCENT`, `promote V`, `rollback` or `show`."
        ),
    ],
    since: Annotated[
        str, duration("For `show`: compare the turns that ended within this.")
    ] = "15m",
    reason: Reason = None,
    if_control_version: IfControlVersion = None,
    as_json: AsJson = False,
    bootstrap: Bootstrap = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Send a share of the sessions, or all, to a version; undo that; or compare versions.

    A started turn stays on its version. `drain --version` proves when one is no longer needed.
    """
    action, operands = words[0].lower(), words[1:]
    if _OPERANDS.get(action) != len(operands):
        raise typer.BadParameter(_USAGE)
    if action == "show":
        report = operate(pool, bootstrap, kafka_config, lambda o: o.rollout(since=since))
        (output.print_json if as_json else _print_report)(report)
        for warning in report.warnings:
            output.warn(warning)
        return
    percent = _percent(operands[1]) if action == "ramp" else 0
    signed: Signed = {"reason": reason, "if_control_version": if_control_version}

    async def change(operator: "Operator") -> "Receipt":
        if action == "ramp":
            return await operator.ramp(operands[0], percent, **signed)
        if action == "promote":
            return await operator.promote(operands[0], **signed)
        return await operator.rollback(**signed)

    receipt = operate(pool, bootstrap, kafka_config, change)
    if as_json:
        output.print_json(receipt)
    else:
        output.say(f"{receipt.detail} The control version is {receipt.control_version}.")


def _percent(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(percent := float(text.strip().removesuffix("%"))):
            return percent
    raise typer.BadParameter(f"{text!r:.40} is no percentage. Give one such as 25.")


def _print_report(report: "RolloutReport") -> None:
    if report.current is None:
        output.say("No worker has ever run. The first one's version becomes current.")
        return
    back = f" A rollback goes to {report.rolls_back_to}." if report.rolls_back_to else ""
    output.say(
        f"Control version {report.control_version}.{back} "
        f"Turns that ended since {output.clock_time(report.since)}:"
    )
    headings = "version role share workers open pinned turns completed p50 p95 others"
    output.print_table(headings.split(), map(_row, report.versions))


def _row(each: "VersionReport") -> list[object]:
    others = dict(sorted(each.outcomes.items()))
    turns, completed = sum(others.values()), others.pop("completed", 0)
    # Rounded down, so that one failure never shows as 100%.
    rate = f"{1000 * completed // turns / 10:g}%" if turns else "-"
    times = ["-" if ms is None else describe(ms) for ms in (each.p50_ms, each.p95_ms)]
    rest = ", ".join(f"{count:,} {outcome}" for outcome, count in others.items())
    work = len(each.workers), each.open, each.pinned, f"{turns:,}"
    return [each.version, each.role, f"{each.percent:g}%", *work, rate, *times, rest]
