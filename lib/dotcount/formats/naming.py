"""Which image a label means. People move folders and change systems, so names are matched from their ends."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from dotcount.errors import InputError
from dotcount.formats.images import IMAGE_SUFFIXES

AFFIXES = re.compile(r"^(gt|results|points|dots)[ _-]|[ _-]?(ann|results|points|dots?|mask|labels)$")


class ImageNames:
    def __init__(self, paths: Mapping[str, Path]) -> None:
        self.parts = {name: _parts(os.path.abspath(path)) for name, path in paths.items()}
        self.by_ending: dict[str, list[str]] = defaultdict(list)
        for name, parts in self.parts.items():
            self.by_ending[parts[-1]].append(name)
            self.by_ending[PurePosixPath(parts[-1]).stem].append(name)

    def written_as(self, written: str, where: str) -> str | None:
        """The image that a label file names."""
        exact = unicodedata.normalize("NFC", written).replace("\\", "/")
        if exact in self.parts:
            return exact
        parts = _parts(written) or ("",)
        shared = {name: _shared_folders(parts, self.parts[name]) for name in self.by_ending.get(parts[-1], [])}
        # Folders may be missing from either name, but those that both give must agree.
        return _best({n: s for n, s in shared.items() if s >= min(len(parts) - 1, n.count("/"))}, written, where)

    def named_like(self, file: Path) -> str | None:
        """The image that a label file is named after: a.txt, GT_a.mat, a_ann.mat, 001dots.png, dots008.png."""
        parts = _parts(os.path.abspath(file))
        stem = PurePosixPath(parts[-1]).stem
        bare = AFFIXES.sub("", stem)
        found = self.by_ending.get(stem) or self.by_ending.get(bare) or self.by_ending.get(bare + "cell") or []
        if not found and file.suffix.lower() in IMAGE_SUFFIXES and (number := re.fullmatch(r"dots(\d+)", stem)):
            found = [name for name in self.parts if re.search(rf"(?<!\d){number[1]}\.\w+$", name)]
        # labels/train/a.txt goes with images/train/a.png, and north/truth/a.txt with north/images/a.png.
        shared = {name: len(set(parts[:-1]) & set(self.parts[name][:-1])) for name in found}
        return _best(shared, file.name, str(file))


def _parts(path: str) -> tuple[str, ...]:
    plain = unicodedata.normalize("NFC", path.casefold()).replace("\\", "/")
    return tuple(part for part in plain.split("/") if part not in ("", ".", ".."))


def _shared_folders(a: tuple[str, ...], b: tuple[str, ...]) -> int:
    return len(os.path.commonprefix([a[-2::-1], b[-2::-1]]))


def _best(scores: dict[str, int], written: str, where: str) -> str | None:
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise InputError(f"{where}: {written} could mean {best[0]} or {best[1]}; give its folder and ending too")
    return best[0] if best else None
