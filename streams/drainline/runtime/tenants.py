"""Users' `tenant` function, which the engine calls and which must not stop it."""

from collections.abc import Callable

from drainline.telemetry.logs import logger


def guarded(tenant: Callable[[str], object] | None) -> Callable[[str], str]:
    """A session for which it fails, or gives None, is its own tenant."""
    warned = False

    def tenant_of(session: str) -> str:
        nonlocal warned
        try:
            found = tenant and tenant(session)
            return session if found is None else str(found)
        except Exception:
            if not warned:
                warned = True
                logger.exception(
                    "The pool's `tenant` failed for session %r. Each such session is its own "
                    "tenant until you correct it. This is logged once.",
                    session,
                )
            return session

    return str if tenant is None else tenant_of
