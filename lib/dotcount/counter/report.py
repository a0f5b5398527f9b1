"""What a fitted counter knows about itself."""

from dataclasses import dataclass, field

GOOD_UP_TO = 15  # percent: a model is good if even the top of its error's range is no higher,
USABLE_UP_TO = 30  # and not to be used if its measured error is higher than this
ADVICE = {
    "good": "Its counts can be used on images like the labelled ones.",
    "rough": "Look at the overlays before you rely on a count. More labelled images will narrow the range.",
    "do not use": "Label more images, and check that every object in them has a dot.",
}


def verdict(count_error: float, error_range: tuple[float, ...]) -> str:
    if count_error > USABLE_UP_TO:
        return "do not use"
    return "good" if error_range and error_range[1] <= GOOD_UP_TO else "rough"


@dataclass(frozen=True)
class Report:
    """How a counter came about, and how far to trust it. Errors and F1 are in percent."""

    reason: str = ""  # why this method
    object_size: float | None = None
    scored_on: str = ""  # what the next five were measured on
    objects: int = 0
    count_error: float | None = None
    error_range: tuple[float, ...] = ()  # the lowest and highest to expect on new images, if any labels were held out
    point_f1: float | None = None
    class_scores: dict[str, dict] = field(default_factory=dict)  # the last four for each class
    channel: int | None = None
    classes: list[str] = field(default_factory=list)  # those that were picked from the labels; none for all
    colours: list[str] = field(default_factory=list)  # of each class in the overlays
    image_sides: list[int] = field(default_factory=list)  # shorter and longer, if all labelled images have one size
    trained_on: list[str] = field(default_factory=list, repr=False)  # SHA-256 of each labelled image file

    @property
    def verdict(self) -> str:
        """One of good, rough and do not use; blank if nothing was measured."""
        return "" if self.count_error is None else verdict(self.count_error, self.error_range)

    def channel_to_count(self, asked: int | None) -> int | None:
        """The one that is asked for, or else the one that was fitted on."""
        return self.channel if asked is None else asked

    def __str__(self) -> str:
        lines = [f"Object size: {self.object_size:.0f} px."] if self.object_size else []
        if self.count_error is not None:
            lines.append(f"Scored on {self.scored_on}, with {self.objects:,} objects.")
            lines.append(f"Counts are {_in_words(self.count_error, self.error_range, self.point_f1)}.")
            for name, scores in self.class_scores.items():
                words = _in_words(scores["count_error"], scores["error_range"], scores["point_f1"])
                scored = f"{words}; {verdict(scores['count_error'], scores['error_range'])}"
                lines.append(f"- {name} ({scores['objects']:,}): {scored if scores['objects'] else 'not measured'}.")
            lines.append(
                f"Verdict{' on the total' if self.class_scores else ''}: {self.verdict}. {ADVICE[self.verdict]}"
            )
        return "\n".join(lines)


def _in_words(count_error: float, error_range: tuple[float, ...], point_f1: float | None) -> str:
    expected = f" (expect {error_range[0]:.1f} to {error_range[1]:.0f}% on new images)" if error_range else ""
    return f"out by {count_error:.1f}%{expected}; point F1 is {point_f1:.1f}"
