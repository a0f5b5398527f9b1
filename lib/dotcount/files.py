"""Writing files so that a reader sees the old one or the new one, never half of either."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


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


def visible_files(folder: Path) -> list[Path]:
    """Every file under `folder`, sorted, without hidden files and the copies that operating systems leave."""
    found = []
    for root, folders, names in os.walk(folder, followlinks=True):
        here = Path(root).resolve()
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".")
            and name not in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
            and not here.is_relative_to((here / name).resolve())  # a link back up would never end
        ]
        found += [Path(root, name) for name in names if not name.startswith((".", "~$"))]
    return sorted(found)
