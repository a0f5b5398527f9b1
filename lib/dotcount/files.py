"""Finding files, telling whether they have changed, and writing them so that no reader sees half of one."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dotcount.errors import InputError

PathLike = str | os.PathLike[str]
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def as_path(path: PathLike) -> Path:
    """A user's path, in which `~` stands for the home folder."""
    return Path(path).expanduser()


def not_found(path: Path) -> InputError:
    start = "" if path.is_absolute() else f"; paths start from {Path.cwd()}"
    return InputError(f"{path}: no such file or folder{start}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def file_digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_stamp(path: Path) -> list[int]:
    """Quick to get, and different whenever the file has been written or another has taken its name."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def visible_files(folder: Path) -> list[Path]:
    """Every file under `folder`, sorted, without hidden files and the copies that operating systems leave.

    Links to folders are followed last, and no folder is visited twice, so each file is found under one name.
    """
    found: list[Path] = []
    visited: set[Path] = set()
    tops = [folder]
    while tops:
        for root, folders, names in os.walk(tops.pop(0)):
            here = Path(root).resolve()
            if here in visited:
                folders.clear()
                continue
            visited.add(here)
            folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in SYSTEM_FOLDERS)
            links = [Path(root, name) for name in folders if Path(root, name).is_symlink()]
            tops += [link for link in links if not here.is_relative_to(link.resolve())]  # but none that leads back up
            found += [Path(root, name) for name in names if not name.startswith((".", "~$"))]
    return sorted(found)
