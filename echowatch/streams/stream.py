"""What a stream declares about itself. The rest of echowatch knows a stream only through this."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from echowatch.core.records import Observation, Tracker
from echowatch.detectors.detector import Detector
from echowatch.detectors.measuring.profiles import ACTIVITY_SUFFIX, LAYERS_SUFFIX, Measurer
from echowatch.detectors.plot import QUICKLOOK_SUFFIX
from echowatch.detectors.viewer import Viewer
from echowatch.engines.bundle import Array, Bundle, load_bundle
from echowatch.engines.engine import Engine
from echowatch.errors import ConfigError
from echowatch.ingest.compression import plain_name
from echowatch.ingest.reading import Increment, InputFiles, Site
from echowatch.streams.stream_settings import StreamSettings


@dataclass(frozen=True)
class Resources:
    """How much of the machine a stream's work may take. The defaults suit inputs that take milliseconds."""

    batch_size: int = 1024
    """The most inputs, or windows, that a worker process is given at once."""
    batches_per_worker: int = 2
    """How many batches are in progress for each worker process."""
    live_workers: int = 8
    """The most worker processes in the daemon, which also runs the other streams."""
    job_workers: int = 1024
    """The most worker processes that `detect` and `backfill` start by default."""
    idle_workers: int = 1
    """How many stay ready while the daemon expects more inputs."""
    niceness: int = 0
    """The priority of its work in the daemon, from 0 to 19, which is the lowest."""
    timeout_factor: float = 1
    """Multiplies `hang_seconds` in the daemon."""
    network_stage: Literal["read", "infer"] = "infer"
    """Where its network runs. With "read", the reader is also given an `engine`."""


class RecipeSpec(NamedTuple):
    """One way to train a stream's model."""

    recipe: str
    """Its `Recipe` class, as "module:name"."""
    summary: str
    """What `echowatch train --list` says about it."""
    detects: bool = True
    """False for a generator of training samples, which is neither compared with detectors nor served."""


@dataclass(frozen=True)
class Training:
    """How a stream's models are trained and scored. Code is named as "module:name", so the daemon loads no torch."""

    recipes: Mapping[str, RecipeSpec]
    remake: str
    """Makes the shipped model again. It takes the data, output and work folders, and the effort."""
    dataset_from_files: str
    """Returns the samples for a `DatasetRequest`."""
    dataset_options: tuple[str, ...]
    """The options of `echowatch dataset` that it takes, besides the common ones."""
    dataset_from_reviews: str | None
    """Yields the samples of a `ReviewedWindow`."""
    scorer: str
    """Its `Scorer` class."""
    complete_input: Callable[[Array], Array] | None = None
    """Gives the input of a sample from an older dataset the planes that were added since."""


def one_input_per_file(paths: list[Path], _named: Collection[Path]) -> list[InputFiles]:
    """Make each file an input of its own."""
    return [InputFiles(path, [path]) for path in paths]


def output_shapes(bundle: Bundle) -> dict[str, tuple[int, ...]]:
    """Return the shape of each of the model's outputs for one input."""
    return {name: array.shape[1:] for name, array in bundle.probe_outputs.items()}


def whole_or_nothing(observation: Observation, keep: Callable[[Any], Any]) -> list[Observation]:
    """Select from an observation that cannot be divided: keep it if `keep` is true of its middle time."""
    return [observation] if keep((observation.start + observation.end) / 2) else []


def _itself(path: Path) -> Path:
    return path


def _no_files(_path: Path) -> Sequence[Path]:
    return ()


@dataclass(frozen=True)
class Stream:
    """All the parts of one stream. It is sent to worker processes, so it must not hold a lambda."""

    name: str
    read: Callable[..., list[Observation]]
    """Takes a path and a `Site`."""
    max_file_bytes: int
    is_by_product: Callable[[str], bool]
    """Tells the file names that are expected among the inputs, and are not read."""
    detector: Detector[Any]
    tracker: Tracker
    viewer: Viewer
    default_model: Path
    """The bundle that is used unless the user chooses another."""
    settings: type[StreamSettings] = StreamSettings
    """Its table in echowatch.toml, which also says which sources it can use."""
    resources: Resources = Resources()
    training: Training | None = None
    measurer: Measurer | None = None
    """How its layers are measured, if it is of height against time."""
    demo_feed: str | None = None
    """Its `DemoFeed`, as "module:name"."""
    follow: Callable[[Path, Site, str | None], Increment | None] | None = None
    """Reads what was appended to a file since a bookmark. It returns None for the files that `read` takes."""
    reader_version: int = 1
    """Raise this when a change in the code changes observations, so that the older ones count as outdated."""
    select: Callable[[Observation, Callable[[Any], Any]], list[Observation]] = whole_or_nothing
    """Returns the part of an observation at the times of which the function is true."""
    collide: Callable[[Observation, Observation], bool] | None = None
    """Tells whether two observations of one site and time contradict each other, which is then reported."""
    group_files: Callable[[list[Path], Collection[Path]], list[InputFiles]] = one_input_per_file
    """Groups files into inputs for `detect`. It is also given the paths that the user named."""
    reports_each_time: bool = False
    """`detect` gives a report for each time in an input, and not one for the whole input."""
    input_of: Callable[[Path], Path] = _itself
    """Returns the input that a file belongs to, which may be a folder."""
    companions_of: Callable[[Path], Sequence[Path]] = _no_files
    """Returns the other files that the reader reads with a file. A change in one of them changes the input."""
    series_prefix: Callable[[Path], str | None] | None = None
    """For a download whose name ends in its version, returns the start of the path, which all its versions share."""
    required_shapes: Callable[[Bundle], dict[str, tuple[int, ...]]] = output_shapes
    """Returns the part of each output's shape in which all the stream's models must agree."""
    news_s: float = 3 * 3600
    """An event that ended longer ago than this raises no alert."""

    def with_engine(self, load_engine: Callable[[], Engine]) -> Self:
        """Return the stream ready to read. The engine is loaded only if the reader runs the network."""
        if self.resources.network_stage == "read":
            return replace(self, read=partial(self.read, engine=load_engine()))
        return self

    def wants(self, path: Path) -> bool:
        """Return whether a file that was found in a folder is an input."""
        name = plain_name(path.name)
        return not (self.is_by_product(name) or name.endswith((QUICKLOOK_SUFFIX, LAYERS_SUFFIX, ACTIVITY_SUFFIX)))

    def bundle(self, folder: Path | None = None) -> Bundle:
        """Load the model in `folder`, or the default one, and check that it is for this stream."""
        bundle = load_bundle(folder or self.default_model)
        if bundle.card["stream"] != self.name:
            raise ConfigError(f"{bundle.folder} is a model for {bundle.card['stream']}, not for {self.name}")
        return bundle
