"""The kernel's side of the widget: it answers the browser's requests, and knows nothing of Jupyter."""

import io
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from dotcount.counter.counter import Counter
from dotcount.counter.need import need_for_a_look
from dotcount.counter.overlay import picture_of, standing_out
from dotcount.counter.widget.dots_file import DotsFile
from dotcount.errors import InputError, say
from dotcount.formats.images import find_images, open_image
from dotcount.formats.labels import MOST_CLASSES
from dotcount.formats.levels import Levels
from dotcount.formats.pixels import Raster, cropped

OVERVIEW_PX = 2048  # the browser gets the whole image at this size, and asks for sharper windows of it
MOST_WINDOW_PIXELS = 64_000_000
LOSSLESS_PIXELS = 500_000  # a larger picture is sent as JPEG
RANKING_SECONDS = 15  # the images that the model has not looked at by then come after those that it has

Message = dict[str, Any]
Reply = tuple[Message, list[bytes]]


class Session:
    def __init__(
        self, images: Path, labels: Path, counter: Counter | None, classes: Sequence[str], channel: int | None
    ) -> None:
        self.paths = {name: path.absolute() for name, path in find_images(images).items()}
        self.channel = counter.report.channel_to_count(channel) if counter else channel
        self.file = DotsFile(labels, self.paths, self.channel)
        self.counter, self.given_classes = counter, list(classes)
        self.suggested: dict[str, tuple[list[list], str]] = {}  # the model's dots and note for an image
        self.opened: tuple[str, Raster, Levels] | None = None
        self.colours: list[str] = []
        self.order = list(self.paths) if counter is None else self._by_need()
        unfinished = [name for name in self.order if not self.file.sheet(name).done]
        begun = [name for name in unfinished if self.file.sheet(name).dots and not self.file.sheet(name).parts]
        self.current = (begun or unfinished or self.order)[0]

    def answer(self, request: Message) -> Reply:
        """A reply repeats the request's `kind`, `id`, `view` and `image`, and has an `error` if it failed."""
        echo = {key: request[key] for key in ("kind", "id", "view", "image") if key in request}
        try:
            reply, pictures = self._answer(request)
        except (InputError, OSError, MemoryError) as error:
            reply, pictures = {"error": str(error) or "out of memory"}, []
        return echo | reply, pictures

    def _answer(self, request: Message) -> Reply:
        image = request.get("image")
        match request["kind"]:
            case "start":
                return {"images": self.order, "current": self.current, "file": str(self.file.path)}, []
            case "change":  # its image may be another folder's, if it has waited in the browser since
                stale = self.file.apply(request["image"], request["change"])
                return {"stale": stale, **self._progress()}, []
            case "sheet" if image in self.paths:
                return self._sheet(request["image"]), []
            case "open" if image in self.paths:
                self.current = request["image"]
                pixels, levels = self._open(self.current)
                factor = math.ceil(max(pixels.shape[:2]) / OVERVIEW_PX)
                picture = _encoded(picture_of(pixels, levels, factor))
                return {"size": pixels.shape[1::-1], "factor": factor, **self._sheet(self.current)}, [picture]
            case "window" if image in self.paths:
                return self._window(request["image"], request["box"], max(int(request["factor"]), 1))
        raise InputError(f"{image} is not one of the images")

    def _sheet(self, image: str) -> Message:
        self.file.refresh()
        sheet = self.file.sheet(image)
        suggestions, note = ([], "") if sheet.is_begun else self._suggestions(image)
        known = [*self.given_classes, *(self.counter.classes if self.counter else [])]
        used = (dot.class_name for other in self.file.sheets.values() for dot in other.dots)
        classes = list(dict.fromkeys([*known, *used, *(dot[2] for dot in suggestions)]))[:MOST_CLASSES]
        reply = {"dots": [dot[:4] for dot in sheet.dots], "parts": sheet.parts, "done": sheet.done, "note": note}
        return reply | {"suggestions": suggestions, "classes": classes, "colours": self.colours, **self._progress()}

    def _progress(self) -> Message:
        sheets = {name: sheet for name, sheet in self.file.sheets.items() if name in self.paths and sheet.is_begun}
        return {"progress": {name: "done" if sheet.done else "begun" for name, sheet in sheets.items()}}

    def _open(self, image: str) -> tuple[Raster, Levels]:
        if self.opened is None or self.opened[0] != image:
            self.opened = None  # a large image is let go before the next is read
            pixels = open_image(self.paths[image], self.channel)
            self.opened = image, pixels, Levels.of(pixels)
        _, pixels, levels = self.opened
        self.colours = self.colours or standing_out(levels.unit(levels.sample[::16]), MOST_CLASSES)
        return pixels, levels

    def _window(self, image: str, box: Sequence[float], factor: int) -> Reply:
        pixels, levels = self._open(image)
        x1, y1, x2, y2 = np.clip(box, 0, np.tile(pixels.shape[1::-1], 2)).astype(int).tolist()
        if not (x1 < x2 and y1 < y2) or (x2 - x1) * (y2 - y1) > MOST_WINDOW_PIXELS:
            return {}, []
        picture = picture_of(cropped(pixels, x1, y1, x2, y2), levels, factor)
        return {"corner": [x1, y1], "factor": factor}, [_encoded(picture)]

    def _by_need(self) -> list[str]:
        """The images that most need a look first, and the finished ones last."""
        waiting = [name for name in self.paths if not self.file.sheet(name).done]
        needs, deadline = {}, time.monotonic() + RANKING_SECONDS
        for n in tqdm(np.random.default_rng(0).permutation(len(waiting)), "ranking", leave=False, delay=2):
            try:
                needs[waiting[n]] = self._predict(waiting[n])
            except InputError as error:
                say(str(error))
            if time.monotonic() > deadline:
                break
        return list(dict.fromkeys([*sorted(needs, key=needs.__getitem__, reverse=True), *waiting, *self.paths]))

    def _suggestions(self, image: str) -> tuple[list[list], str]:
        if self.counter is not None and image not in self.suggested:
            self._predict(image)
        return self.suggested.get(image, ([], ""))

    def _predict(self, image: str) -> float:
        """Keep the model's dots, and return how much they need a look."""
        assert self.counter is not None
        result = self.counter.predict(self.paths[image], channel=self.channel)
        classes = [self._only_class()] * len(result.points) if result.classes is None else result.classes
        dots = [[x, y, name, True] for (x, y), name in zip(result.points.astype(float).round(2).tolist(), classes)]
        self.suggested[image] = dots, result.note
        return need_for_a_look(result)

    def _only_class(self) -> str:
        """What a model of one class counts."""
        assert self.counter is not None
        used = [sheet.dots[0].class_name for sheet in self.file.sheets.values() if sheet.dots]
        return next(iter([*self.counter.report.classes, *used, *self.given_classes]), "")


def _encoded(picture: Image.Image) -> bytes:
    content = io.BytesIO()
    if picture.width * picture.height <= LOSSLESS_PIXELS:
        picture.save(content, "PNG", compress_level=1)
    else:
        picture.save(content, "JPEG", quality=92, subsampling=0)
    return content.getvalue()
