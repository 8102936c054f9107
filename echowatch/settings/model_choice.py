"""Which model each stream uses. `models use` writes the choice to the home, and a running daemon follows it."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from echowatch.core.atomic import atomic_write
from echowatch.engines.bundle import Bundle, write_bundle
from echowatch.errors import ConfigError, EchowatchError
from echowatch.settings.config import Config
from echowatch.settings.home import Home
from echowatch.streams.registry import STREAMS

log = logging.getLogger(__name__)

FOLLOW_EVERY_S = 0.5
# A daemon that has not begun to load a model by then is not running its stream.
NOTICED_WITHIN_S = 10


class ModelChoice:
    """A stack of the bundles chosen for a stream, on top of the one that its settings give.

    Each is copied into the home, so that training again into the same folder changes nothing that serves.
    """

    def __init__(self, home: Home, config: Config, stream: str) -> None:
        self._stream, self._configured = STREAMS[stream], config.stream(stream).model
        # Without the home's own path, so that a home can be moved.
        self._configured_name = self._configured and str(self._configured).removeprefix(f"{home.root}/")
        self._folder = home.root / "models" / stream
        self._choice, self._answer = self._folder / "choice.json", self._folder / "answer.json"

    def stack(self) -> list[str]:
        """Return the names of the chosen bundles, the current one last. A `model` set since then overrules them."""
        record = self.record()
        return record["stack"] if record and record["configured"] == self._configured_name else []

    def bundle(self, stack: Sequence[str]) -> Bundle:
        """Load the last bundle of the stack, or the configured one if the stack is empty."""
        return self._stream.bundle(self._folder / stack[-1] if stack else self._configured)

    def keep(self, bundle: Bundle) -> str:
        """Copy a bundle into the home, and return its name there."""
        name = bundle.sha256[:12]
        write_bundle(self._folder / name, bundle.onnx, bundle.card, bundle.probe_input, bundle.probe_outputs)
        return name

    def choose(self, stack: Sequence[str]) -> int:
        """Store a new stack, and return the number of this choice."""
        number = time.time_ns()
        _write(self._choice, {"number": number, "configured": self._configured_name, "stack": list(stack)})
        return number

    def record(self) -> dict[str, Any]:
        """Return the stored choice, which is empty if none was ever made."""
        return _read(self._choice, ("number", "configured", "stack"))

    def answer(self, number: int, done: bool, error: str | None = None) -> None:
        """Store the daemon's answer to a choice."""
        _write(self._answer, {"number": number, "done": done, "error": error})

    def answer_to(self, number: int) -> dict[str, Any] | None:
        """Return the daemon's answer to a choice, if it has given one."""
        answer = _read(self._answer, ("number", "done", "error"))
        return answer if answer.get("number") == number else None


def bundle_in_use(home: Home, config: Config, stream: str) -> Bundle:
    """Load the model that a stream uses now."""
    choice = ModelChoice(home, config, stream)
    return choice.bundle(choice.stack())


def switch(home: Home, choice: ModelChoice, stack: Sequence[str]) -> bool:
    """Choose a stack, and return whether a running daemon switched to it. If it refuses, the choice is undone."""
    before, number = choice.stack(), choice.choose(stack)
    deadline = time.monotonic() + NOTICED_WITHIN_S
    while not ((answer := choice.answer_to(number)) and answer["done"]):
        if not home.is_claimed() or (not answer and time.monotonic() > deadline):
            return False
        if choice.record()["number"] != number:
            raise ConfigError("another model was chosen meanwhile")
        time.sleep(FOLLOW_EVERY_S / 5)
    if answer["error"]:
        choice.choose(before)
        raise ConfigError(f"the daemon keeps its model, since the new one does not work there: {answer['error']}")
    return True


class ChoiceWatcher:
    """Watches a stream's choice in the daemon, and calls `serve` with each new model."""

    def __init__(self, choice: ModelChoice, serving: Bundle, serve: Callable[[Bundle], None]) -> None:
        self._choice, self._serving, self._serve = choice, serving.sha256, serve
        self._answered: int | None = None
        self._is_first_check = True

    def check(self) -> None:
        """Switch to the chosen model, if the choice has changed."""
        with suppress(ConfigError):  # a damaged record is reported by whatever next starts or chooses
            if (record := self._choice.record()) and record["number"] != self._answered:
                # Once running, it goes by the settings that the chooser read, which may be newer than its own.
                self._switch(self._choice.stack() if self._is_first_check else record["stack"], record["number"])
        self._is_first_check = False

    def _switch(self, stack: Sequence[str], number: int) -> None:
        self._answered, refusal = number, None
        self._choice.answer(number, done=False)
        try:
            if (bundle := self._choice.bundle(stack)).sha256 != self._serving:
                self._serve(bundle)
                self._serving = bundle.sha256
        except Exception as error:
            log.error("the chosen model cannot serve: %s", error, exc_info=not isinstance(error, EchowatchError))
            refusal = str(error) or repr(error)
        self._choice.answer(number, done=True, error=refusal)


def _read(path: Path, keys: Sequence[str]) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        return {key: record[key] for key in keys}
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"{path} is damaged ({error!r}): delete it to return to the configured model") from error


def _write(path: Path, record: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(record).encode() + b"\n")
