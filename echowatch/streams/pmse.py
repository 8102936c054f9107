"""The pmse stream: polar mesospheric summer echoes in a radar's profiles of electron density or power."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from echowatch.core.stations import Station
from echowatch.detectors.pmse.detector import PmseDetector
from echowatch.detectors.pmse.layers import LayerTracker
from echowatch.detectors.pmse.measuring import PMSE_MEASURER
from echowatch.detectors.pmse.viewer import PmseViewer
from echowatch.engines.bundle import SHIPPED
from echowatch.ingest.eiscat import beams, profiles, reader
from echowatch.ingest.eiscat.settings import MIN_LATITUDE, MonthAndDay, RadarSettings
from echowatch.ingest.reading import Site
from echowatch.ingest.sources.folder import FolderSource
from echowatch.ingest.sources.madrigal import MadrigalSource
from echowatch.ingest.sources.polled import series_prefix
from echowatch.streams.stream import RecipeSpec, Stream, Training
from echowatch.streams.stream_settings import BY_TYPE, SiteSettings, StreamSettings

_PAPER = "echowatch.training.papers.pmse"


class EiscatSettings(SiteSettings):
    """A radar, whose files come from folders or Madrigal."""

    sources: list[Annotated[FolderSource | MadrigalSource, BY_TYPE]] = Field([])
    season: tuple[MonthAndDay, MonthAndDay] | None = None
    variable: str | None = None


class PmseSettings(StreamSettings):
    """The table [streams.pmse]."""

    sites: dict[str, EiscatSettings] = Field({})

    def reader_sites(self, stations: Mapping[str, Station]) -> dict[str, Site]:
        """Give the reader the settings of all the sites, since a file may name another radar than its folder's."""
        radars = {code: RadarSettings(site.latitude, site.season, site.variable) for code, site in self.sites.items()}
        return {code: site._replace(input=radars) for code, site in super().reader_sites(stations).items()}

    @classmethod
    def describe(cls, site: Site) -> dict[str, Any]:
        """A latitude matters only if it is not in the northern polar region, which is the default."""
        radars = (site.input or {}).items()
        return super().describe(site._replace(input=None)) | {
            "seasons": {code: radar.season for code, radar in radars if radar.season},
            "variables": {code: radar.variable for code, radar in radars if radar.variable},
            "latitudes": {
                code: radar.latitude
                for code, radar in radars
                if radar.latitude is not None and radar.latitude < MIN_LATITUDE
            },
        }


PMSE = Stream(
    name="pmse",
    read=reader.read_eiscat,
    reader_version=3,
    select=profiles.select,
    collide=beams.collide,
    series_prefix=series_prefix,
    max_file_bytes=reader.MAX_FILE_BYTES,
    is_by_product=reader.is_by_product,
    group_files=reader.group_files,
    detector=PmseDetector(),
    tracker=LayerTracker(),
    viewer=PmseViewer(),
    measurer=PMSE_MEASURER,
    default_model=SHIPPED / "pmse",
    settings=PmseSettings,
    demo_feed="echowatch.simulate.eiscat.feed:EiscatFeed",
    training=Training(
        recipes={
            "pmse-compact": RecipeSpec(
                "echowatch.training.pmse.recipe:PmseCompact", "a mean of small U-Nets, or the quick one that is shipped"
            ),
            "pmse-unet": RecipeSpec(f"{_PAPER}:PmseUNet", "the paper's UNet (32), with Dice loss and no augmentation"),
            "pmse-unet++": RecipeSpec(
                f"{_PAPER}:PmseBest", "the paper's best: UNet++ (64), Dice and BCE, all useful augmentation"
            ),
        },
        remake="echowatch.training.pmse.remake:train",
        dataset_from_files="echowatch.training.datasets.pmse:read_samples",
        dataset_options=(),
        dataset_from_reviews="echowatch.training.datasets.reviewed:pmse_samples",
        scorer="echowatch.training.evaluation.pmse:PmseScorer",
    ),
)
