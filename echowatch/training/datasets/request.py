"""What `echowatch dataset` was asked for, and what a source of samples answers."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from echowatch.core.records import Observation
from echowatch.errors import BadInput
from echowatch.ingest.reading import InputFiles, Site
from echowatch.training.datasets.sample import Sample

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DatasetRequest:
    sources: Sequence[Path]
    out: Path
    site: Site
    read: Callable[[Path], list[Observation]]
    """The stream's reader, for that site."""
    find_inputs: Callable[[Sequence[Path]], list[InputFiles]]
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those that were given, by their names on the command line."""
    left_out: list[str] = field(default_factory=list)

    def leave_out(self, what: object, why: object) -> None:
        log.warning("left out %s: %s", what, why)
        self.left_out.append(f"{what}: {why}")

    @contextmanager
    def leaving_out(self, what: object) -> Iterator[None]:
        """One bad file costs the dataset only its own samples."""
        try:
            yield
        except (BadInput, OSError) as error:
            self.leave_out(what, getattr(error, "strerror", None) or error)


class Supply(NamedTuple):
    samples: Iterable[Sample]
    about: Mapping[str, str]
    """`what`, `labels` and `licence`, as a model's card gives them."""
