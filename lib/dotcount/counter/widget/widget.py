"""`label`: the widget that joins a session in the kernel to its view in the browser."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dotcount.counter.counter import Counter, load
from dotcount.counter.widget.session import Message, Session
from dotcount.errors import InputError
from dotcount.files import PathLike, as_path

try:
    from anywidget import AnyWidget
except ImportError as error:
    raise InputError("labelling needs Jupyter: install dotcount with its `notebooks` extra") from error

HERE = Path(__file__).parent


def label(
    images: PathLike,
    labels: PathLike,
    model: Counter | PathLike | None = None,
    *,
    classes: Sequence[str] | str | None = None,
    channel: int | None = None,
) -> "Labeller":
    """Show a folder's images in the notebook, to click dots on. Every change is saved at once in the CSV `labels`.

    With a `model`, the images that most need a look come first, with its dots as suggestions. `classes` are offered
    beside those that the file or the model has.
    """
    counter = load(model) if isinstance(model, str | os.PathLike) else model
    offered = [classes] if isinstance(classes, str) else classes or []
    return Labeller(Session(as_path(images), as_path(labels), counter, offered, channel))


class Labeller(AnyWidget):
    _esm = "\n".join((HERE / name).read_text(encoding="utf-8") for name in ("link.js", "picture.js", "editor.js"))
    _css = (HERE / "editor.css").read_text(encoding="utf-8")

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.labelling = session
        self.on_msg(self._answer)

    def _answer(self, widget: Any, request: Message, buffers: Any) -> None:
        self.send(*self.labelling.answer(request))

    def __repr__(self) -> str:
        return f"(In JupyterLab, a widget opens here to put dots on {len(self.labelling.order):,} images.)"
