"""Finding the one input of a batch that crashes its worker or breaks the detector, so that only it is rejected."""

from collections.abc import Sequence
from typing import TypeVar

from echowatch.errors import EchowatchError
from echowatch.workers.pool import WorkerLost

T = TypeVar("T")

# A worker can also be killed from outside, so one loss does not prove that the input is at fault.
TRIES = 3


def retry_parts(inputs: Sequence[T], error: Exception, tries: int) -> list[tuple[list[T], int]]:
    """Return the batches to try after a failure, each with the number of its try. With none, reject the input.

    An error that is no input's fault, such as a full disk or a lost GPU, is raised again.
    """
    if isinstance(error, EchowatchError | OSError):
        raise error
    if len(inputs) > 1:
        return [([each], 1) for each in inputs]
    return [(list(inputs), tries + 1)] if isinstance(error, WorkerLost) and tries < TRIES else []


def failure_reason(stage: str, error: Exception) -> str:
    """Say why an input is rejected. `stage` is "reader" or "detector"."""
    return f"its {stage} {error}" if isinstance(error, WorkerLost) else f"the detector failed on it: {error}"
