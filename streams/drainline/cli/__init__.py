"""The `drainline` command.

To add commands, write a module of plain functions with the types of `options`, and list them in
`app.py`. Import anything heavy inside the function, print through `output`, run coroutines through
`running`, and raise a `DrainlineError` to fail.
"""

from drainline.cli.app import main

__all__ = ["main"]
