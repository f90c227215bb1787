"""A receiving service behind the fence. Arguments: its folder, and a listening socket."""

import sys
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from drainline.fencing import FenceMiddleware

folder = Path(sys.argv[1])


async def pay(request):
    with (folder / "delivered").open("ab") as file:
        file.write(await request.body())
    return JSONResponse("ok")


app = Starlette(routes=[Route("/pay", pay, methods=["POST"])])
app.add_middleware(FenceMiddleware, directory=folder / "http-fence")
uvicorn.run(app, fd=int(sys.argv[2]), log_level="warning")
