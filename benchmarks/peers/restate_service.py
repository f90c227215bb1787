"""A virtual object for each session. This runs in the peers' environment."""

import asyncio
import logging
import sys
from typing import Any

import restate
import uvloop

session = restate.VirtualObject("Session")


async def nothing() -> None:
    pass


@session.handler()
async def turn(context: restate.ObjectContext, request: dict[str, Any]) -> dict[str, Any]:
    if request["mode"] == "wait":
        await asyncio.sleep(1)
    elif request["mode"] == "steps":
        for name in "abc":
            await context.run_typed(name, nothing)
    count = (await context.get("count") or 0) + 1
    context.set("count", count)
    return {"count": count, "body": request["body"]}


if __name__ == "__main__":
    logging.disable(logging.INFO)  # It would log every turn.
    uvloop.run(restate.serve(restate.app([session]), host="127.0.0.1", port=int(sys.argv[1])))
