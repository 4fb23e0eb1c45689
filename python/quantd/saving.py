"""Saving a result's files, so that all of them appear or none does."""

import os
import tempfile
from pathlib import Path

from .errors import Json
from .folders import inside
from .transport import Transport


def save(transport: Transport, stored: Json | list[Json], path: str | os.PathLike[str]) -> Path:
    """One file replaces any at `path`. A list makes a folder, which must be new or empty."""
    target, is_folder = Path(path).expanduser().resolve(), isinstance(stored, list)
    if is_folder and target.exists() and (target.is_file() or any(target.iterdir())):
        raise FileExistsError(f"this result is a folder, and {path} is not new or empty")
    if not is_folder and target.exists() and not target.is_file():
        raise FileExistsError(f"this result is one file, and {path} is something else")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".quantd-", dir=target.parent) as scratch:
        made = Path(scratch, "result")
        places = (
            {inside(made, file["name"]): file for file in stored}
            if isinstance(stored, list)
            else {made: stored}
        )
        for place, file in places.items():
            place.parent.mkdir(parents=True, exist_ok=True)
            with place.open("xb") as out:
                transport.download(file, out)
                out.flush()
                os.fsync(out.fileno())
        made.replace(target)
    return Path(path).expanduser()
