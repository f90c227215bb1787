"""A fenced service on the listening socket that it inherits: `service.py FOLDER DESCRIPTOR`."""

import asyncio
import os
import socket
import sys
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from drainline.fencing import FenceMiddleware

folder = Path(sys.argv[1])


async def add(request):
    word = (await request.body()).decode()
    if "hold" in request.query_params:
        (folder / f"holding-{word}").touch()
        while not (folder / "release").exists():
            await asyncio.sleep(0.01)
    if "refuse" in request.query_params:
        return JSONResponse({}, 409)
    with (folder / "words").open("a") as file:
        file.write(f"{word}\n")
    if "raise" in request.query_params:
        raise RuntimeError("after the action")
    if "die" in request.query_params:
        os._exit(1)
    return JSONResponse({"added": word}, 201, {"location": "/words/1"})


app = Starlette(routes=[Route("/{path:path}", add, methods=["POST"])])
app.add_middleware(FenceMiddleware, directory=folder / "fence", paths=["/words"], max_body=1000)
server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
server.run([socket.socket(fileno=int(sys.argv[2]))])
