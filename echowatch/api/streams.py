"""What pictures and reviews need to know of a stream, and the labels that it offers."""

from typing import Any, Protocol

from echowatch.catalog.reviews.writing import ReviewError
from echowatch.core.records import Details
from echowatch.detectors.detector import Detector
from echowatch.detectors.viewer import Viewer


class ShownStream(Protocol):
    """An entry in the table of streams is one."""

    @property
    def name(self) -> str: ...
    @property
    def detector(self) -> Detector[Any]: ...
    @property
    def viewer(self) -> Viewer: ...
    @property
    def news_s(self) -> float: ...


def labels_of(stream: ShownStream) -> dict[str, tuple[str | None, Details]]:
    """Return the words with which an event can be relabelled, each with the kind or the details that it sets."""
    kinds = stream.detector.kinds if stream.detector.kinds[1:] else ()
    return {
        **{kind: (kind, {}) for kind in kinds},
        **{word: (None, {name: word}) for name, words in stream.viewer.labels.items() for word in words},
    }


def relabelling(stream: ShownStream, word: str) -> tuple[str | None, Details]:
    """Return the kind and the details that a label sets. Raise `ReviewError` if the stream has no such label."""
    if word not in (labels := labels_of(stream)):
        choice = f"choose from {', '.join(labels)}" if labels else "it has only one kind"
        raise ReviewError(f"{stream.name} has no label {word!r}: {choice}")
    return labels[word]


def chosen_kind(stream: ShownStream, word: str) -> str:
    """Check and return the kind that a reviewer named. It may be empty if the stream has only one kind."""
    kinds = stream.detector.kinds
    if word not in kinds and (word or kinds[1:]):
        raise ReviewError(f"give the kind of event: {', '.join(kinds)}")
    return word or kinds[0]
