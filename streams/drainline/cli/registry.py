"""`--schema-registry`, which goes wherever `--kafka-config` does."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Annotated, Any

import typer

VARIABLE = "DRAINLINE_SCHEMA_REGISTRY"


def _export(url: str | None) -> str | None:
    """Connections read the variable. So do child processes, whose arguments anyone can see."""
    if url is not None:
        os.environ[VARIABLE] = url
    return url


SchemaRegistry = Annotated[
    str | None,
    typer.Option(
        "--schema-registry",
        metavar="URL",
        help=f"A Schema Registry, with any credentials in its URL. Default: `{VARIABLE}`.",
        callback=_export,
    ),
]


def with_registry(command: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(command)
    if "kafka_config" not in signature.parameters or "schema_registry" in signature.parameters:
        return command

    @functools.wraps(command)
    def extended(*, schema_registry: str | None = None, **arguments: Any) -> None:
        command(**arguments)

    option = inspect.Parameter(
        "schema_registry", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=SchemaRegistry
    )
    vars(extended)["__signature__"] = signature.replace(
        parameters=[*signature.parameters.values(), option]
    )
    extended.__annotations__ = {**command.__annotations__, "schema_registry": SchemaRegistry}
    return extended
