"""The table of streams. Nothing else in the daemon, the catalogue or the commands knows one by name."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from echowatch.detectors.detector import Detector
from echowatch.detectors.insects.detector import InsectDetector
from echowatch.detectors.insects.tracker import InstanceTracker
from echowatch.detectors.insects.viewer import InsectViewer
from echowatch.detectors.land_cover.detector import LandCoverDetector, map_scene
from echowatch.detectors.land_cover.tracker import ChangeTracker
from echowatch.detectors.land_cover.viewer import LandCoverViewer
from echowatch.detectors.plot import QUICKLOOK_SUFFIX
from echowatch.detectors.pmse.detector import PmseDetector
from echowatch.detectors.pmse.layers import LayerTracker
from echowatch.detectors.pmse.viewer import PmseViewer
from echowatch.detectors.spread_f.detector import SpreadFDetector
from echowatch.detectors.spread_f.episodes import EpisodeTracker
from echowatch.detectors.spread_f.viewer import SpreadFViewer
from echowatch.detectors.viewer import Viewer
from echowatch.engines.bundle import SHIPPED, Bundle, load_bundle
from echowatch.engines.engine import Engine
from echowatch.errors import ConfigError
from echowatch.ingest.eiscat import reader as eiscat
from echowatch.ingest.input_files import InputFiles
from echowatch.ingest.insects import reader as insects
from echowatch.ingest.ionograms import reader as ionograms
from echowatch.ingest.reading import Increment, Site
from echowatch.ingest.sar import names as sar
from echowatch.records import Observation, Tracker
from echowatch.times import DAY_S


@dataclass(frozen=True)
class Stream:
    name: str
    read: Callable[..., list[Observation]]
    """Takes a path and a `Site`."""
    max_file_bytes: int
    is_by_product: Callable[[str], bool]
    """Names that are expected among the inputs, and passed over in silence."""
    group_files: Callable[[list[Path], Collection[Path]], list[InputFiles]]
    """How `detect` makes inputs of files, given those that were named rather than found in a folder."""
    detector: Detector[Any]
    tracker: Tracker
    viewer: Viewer
    archives: tuple[str, ...]
    """The types of polled source that it can use."""
    recipe: str
    demo_feed: str
    """This and the recipe are "module:name", so that the daemon loads neither."""
    follow: Callable[[Path, Site, str | None], Increment | None] | None = None
    """Reads a file of a kind that is appended to, from a bookmark. It returns None for those that `read` takes."""
    takes_input_settings: bool = False
    maps_areas: bool = False
    """Its inputs are scenes, which take minutes, and which its reader puts through the engine itself."""
    input_of: Callable[[Path], Path] = lambda path: path
    """The input that a file belongs to, which may be a folder."""
    news_s: float = 3 * 3600
    """An event that ended longer ago than this alerts nobody."""

    def with_engine(self, engine: Engine) -> Self:
        return replace(self, read=partial(self.read, engine=engine)) if self.maps_areas else self

    def wants(self, path: Path) -> bool:
        return not (self.is_by_product(path.name) or path.name.endswith(QUICKLOOK_SUFFIX))

    def bundle(self, folder: Path | None = None) -> Bundle:
        bundle = load_bundle(folder or SHIPPED / self.name)
        if bundle.card["stream"] != self.name:
            raise ConfigError(f"{bundle.folder} is a model for {bundle.card['stream']}, not for {self.name}")
        return bundle


STREAMS = {
    stream.name: stream
    for stream in (
        Stream(
            name="spread-f",
            read=ionograms.read_ionogram,
            max_file_bytes=ionograms.MAX_FILE_BYTES,
            is_by_product=ionograms.is_by_product,
            group_files=ionograms.group_files,
            detector=SpreadFDetector(),
            tracker=EpisodeTracker(),
            viewer=SpreadFViewer(),
            archives=("noaa", "giro"),
            recipe="echowatch.training.spread_f.recipe:train",
            demo_feed="echowatch.simulate.ionograms.feed:IonogramFeed",
        ),
        Stream(
            name="pmse",
            read=eiscat.read_eiscat,
            max_file_bytes=eiscat.MAX_FILE_BYTES,
            is_by_product=eiscat.is_by_product,
            group_files=eiscat.group_files,
            detector=PmseDetector(),
            tracker=LayerTracker(),
            viewer=PmseViewer(),
            archives=("madrigal",),
            recipe="echowatch.training.pmse.recipe:train",
            demo_feed="echowatch.simulate.eiscat.feed:EiscatFeed",
        ),
        Stream(
            name="insects",
            read=insects.read_matrix,
            follow=insects.follow_targets,
            takes_input_settings=True,
            max_file_bytes=insects.MAX_FILE_BYTES,
            is_by_product=insects.is_by_product,
            group_files=insects.group_files,
            detector=InsectDetector(),
            tracker=InstanceTracker(),
            viewer=InsectViewer(),
            archives=(),
            recipe="echowatch.training.insects.recipe:train",
            demo_feed="echowatch.simulate.insects.feed:InsectFeed",
        ),
        Stream(
            name="land-cover",
            read=map_scene,
            maps_areas=True,
            input_of=sar.product_of,
            max_file_bytes=sar.MAX_FILE_BYTES,
            is_by_product=sar.is_by_product,
            group_files=sar.group_files,
            detector=LandCoverDetector(),
            tracker=ChangeTracker(),
            viewer=LandCoverViewer(),
            archives=("copernicus",),
            # Copernicus promises a scene within a day, and sometimes takes longer.
            news_s=4 * DAY_S,
            recipe="echowatch.training.land_cover.recipe:train",
            demo_feed="echowatch.simulate.sar.feed:SarFeed",
        ),
    )
}


def find_stream(name: str) -> Stream:
    if name not in STREAMS:
        raise ConfigError(f"there is no stream called {name!r}: choose from {', '.join(STREAMS)}")
    return STREAMS[name]
