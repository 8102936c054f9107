"""The pmse stream: polar mesospheric summer echoes in EISCAT's electron densities."""

from typing import Annotated

from pydantic import Field

from echowatch.detectors.pmse.detector import PmseDetector
from echowatch.detectors.pmse.layers import LayerTracker
from echowatch.detectors.pmse.viewer import PmseViewer
from echowatch.engines.bundle import SHIPPED
from echowatch.ingest.eiscat import profiles, reader
from echowatch.ingest.sources.folder import FolderSource
from echowatch.ingest.sources.madrigal import MadrigalSource, series_prefix
from echowatch.streams.stream import RecipeSpec, Stream, Training
from echowatch.streams.stream_settings import BY_TYPE, SiteSettings, StreamSettings

_PAPER = "echowatch.training.papers.pmse"


class EiscatSettings(SiteSettings):
    """An EISCAT radar, whose files come from folders or Madrigal."""

    sources: list[Annotated[FolderSource | MadrigalSource, BY_TYPE]] = Field([])


class PmseSettings(StreamSettings):
    """The table [streams.pmse]."""

    sites: dict[str, EiscatSettings] = Field({})


PMSE = Stream(
    name="pmse",
    read=reader.read_eiscat,
    reader_version=2,
    select=profiles.select,
    series_prefix=series_prefix,
    max_file_bytes=reader.MAX_FILE_BYTES,
    is_by_product=reader.is_by_product,
    group_files=reader.group_files,
    detector=PmseDetector(),
    tracker=LayerTracker(),
    viewer=PmseViewer(),
    default_model=SHIPPED / "pmse",
    settings=PmseSettings,
    demo_feed="echowatch.simulate.eiscat.feed:EiscatFeed",
    training=Training(
        recipes={
            "pmse-compact": RecipeSpec(
                "echowatch.training.pmse.recipe:PmseCompact", "the shipped mean of small U-Nets"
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
