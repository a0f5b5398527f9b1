"""What a fitted counter knows about itself."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Report:
    """How a counter came about, and how far to trust it."""

    reason: str = ""  # why this method
    object_size: float | None = None
    scored_on: str = ""  # what the next three were measured on
    objects: int = 0
    count_error: float | None = None  # percent
    point_f1: float | None = None
    channel: int | None = None
    classes: list[str] = field(default_factory=list)
    trained_on: list[str] = field(default_factory=list, repr=False)  # SHA-256 of each labelled image file
