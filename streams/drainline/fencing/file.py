"""A fenced, atomic replacement of a file."""

import json
import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from drainline.authoring.effect import Effect, Happened
from drainline.fencing.claims import Claim, Credential, finding, finished, to_json
from drainline.fencing.directory import FenceDirectory, Folder, load, save, sync


class FileFence(FenceDirectory):
    """Keeps its records in `directory`. `timeout` bounds the wait for the session's lock."""

    def run(
        self,
        path: str | os.PathLike[str],
        credential: Credential,
        action: Callable[[BinaryIO], Any],
    ) -> Any:
        """Check, then replace `path` with what `action(file)` writes, unless the key has a result.

        The action runs under the session's lock, and can still read the old content at `path`.
        """
        claim, target = Claim.of(credential), Path(path).resolve()
        with self._checked(claim) as folder:
            _settle(folder)
            if receipt := folder.receipt(claim.key):
                return receipt.replay(claim)
            draft = target.with_name(f".drainline-{uuid.uuid4().hex}")
            plan = {"token": claim.token, "key": claim.key, "session": claim.session}
            plan |= {"draft": str(draft), "target": str(target)}
            save(folder.path / "plan", plan)
            try:
                result = _write(draft, target, action)
                text = None if claim.key is None else to_json(result)
                if text is not None:
                    result = json.loads(text)
                    save(folder.path / "plan", {**plan, "result": text, "file": _identity(draft)})
                draft.replace(target)
                sync(target.parent)
                folder.keep(claim, text)
            finally:
                _settle(folder)
            return result

    def reconciler(self) -> Callable[..., Happened]:
        """A reconciler for effects that use `run`."""

        def reconcile(effect: Effect, *_: object) -> Happened:
            claim = Claim.keyed(effect)
            with self._checked(claim) as folder:
                _settle(folder)
                return finding(claim, folder.receipt(claim.key))

        return reconcile


def _write(draft: Path, target: Path, action: Callable[[BinaryIO], Any]) -> Any:
    with draft.open("xb") as owner:
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        # The action may close its file, as a text wrapper does.
        with open(owner.fileno(), "wb", closefd=False) as file:
            result = finished(action(file))
        os.fsync(owner.fileno())
    sync(draft.parent)
    return result


def _settle(folder: Folder) -> None:
    """Finish the record of the session's last write, wherever its writer stopped.

    A file and its receipt cannot change together, so the rename is the commit, and the plan says
    how to recognise it.
    """
    plan = load(folder.path / "plan")
    if plan is None:
        return
    draft, target = Path(plan["draft"]), Path(plan["target"])
    if "file" in plan and _identity(draft) is None and folder.receipt(plan["key"]) is None:
        # With neither the draft nor its content in place, somebody else has been at work.
        renamed = _identity(target) == plan["file"]
        claim = Claim(plan["session"], plan["token"], plan["key"])
        if renamed:
            sync(target.parent)
        folder.keep(claim, plan["result"] if renamed else None)
    (folder.path / "plan").unlink()
    sync(folder.path)
    draft.unlink(missing_ok=True)


def _identity(path: Path) -> list[int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return [status.st_ino, status.st_size, status.st_mtime_ns]
