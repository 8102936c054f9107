"""The spread-f stream: episodes of spread-F in ionograms."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, get_args

from pydantic import Field

from echowatch.core.joining_rule import JoiningRule
from echowatch.detectors.spread_f.detector import HOLD_S, SpreadFDetector
from echowatch.detectors.spread_f.episodes import EpisodeTracker
from echowatch.detectors.spread_f.pictures import FRAMING, INPUT_SHAPE, Framing, sample_input
from echowatch.detectors.spread_f.planes import with_all_planes
from echowatch.detectors.spread_f.viewer import SpreadFViewer
from echowatch.engines.bundle import SHIPPED, Bundle
from echowatch.errors import ConfigError
from echowatch.ingest.ionograms import reader, sounding
from echowatch.ingest.sources.folder import FolderSource
from echowatch.ingest.sources.giro import GiroSource
from echowatch.ingest.sources.noaa import NoaaSource
from echowatch.ingest.sources.settings import HomePath
from echowatch.streams.stream import RecipeSpec, Stream, Training, output_shapes
from echowatch.streams.stream_settings import BY_TYPE, SiteSettings, StreamSettings

_PAPER = "echowatch.training.papers.spread_f"
_RULE = JoiningRule()


class IonosondeSettings(SiteSettings):
    """An ionosonde, whose files come from folders, NOAA or GIRO."""

    sources: list[Annotated[FolderSource | NoaaSource | GiroSource, BY_TYPE]] = Field([])
    forecast_history: HomePath | None = None


class SpreadFSettings(StreamSettings):
    """The table [streams.spread-f]."""

    sites: dict[str, IonosondeSettings] = Field({})
    # A gap shorter than a sounding's own time would make episodes overlap.
    max_gap_minutes: float = Field(_RULE.gap_s / 60, ge=HOLD_S / 60, le=12 * 60)
    weak_soundings: int = Field(_RULE.weak_soundings, ge=0)
    weak_score: float = Field(_RULE.weak_score, ge=0, le=1)

    def joining_rule(self) -> JoiningRule:
        return JoiningRule(60 * self.max_gap_minutes, self.weak_soundings, self.weak_score)

    def forecast_histories(self) -> Mapping[str, Path]:
        return {code: site.forecast_history for code, site in self.sites.items() if site.forecast_history}


def _verdict_shapes(bundle: Bundle) -> dict[str, tuple[int, ...]]:
    """The models of echowatch 0.2 have other maps, but these outputs are common to all."""
    return {name: shape for name, shape in output_shapes(bundle).items() if name in ("spread", "has_trace")}


def _with_pictures(stream: Stream, bundle: Bundle) -> Stream:
    """Keep pictures with their echoes only while the model sees them. Every such model can use the same ones."""
    if FRAMING not in bundle.card:
        return stream
    if bundle.card[FRAMING] not in get_args(Framing) or bundle.probe_input.shape[1:] != INPUT_SHAPE:
        raise ConfigError(f"{bundle.folder}: its card has a {FRAMING}, but it does not take whole or cropped pictures")
    read = partial(reader.read_ionogram, keeps_picture=True)
    return replace(stream, read=read, detector=SpreadFDetector(bundle.card[FRAMING]), kept_for_model="pictures")


SPREAD_F = Stream(
    name="spread-f",
    read=reader.read_ionogram,
    reader_version=3,
    collide=sounding.collide,
    max_file_bytes=reader.MAX_FILE_BYTES,
    is_by_product=reader.is_by_product,
    group_files=reader.group_files,
    reports_each_time=True,
    detector=SpreadFDetector(),
    tracker=EpisodeTracker(),
    viewer=SpreadFViewer(),
    default_model=SHIPPED / "spread-f",
    required_shapes=_verdict_shapes,
    adapt=_with_pictures,
    settings=SpreadFSettings,
    demo_feed="echowatch.simulate.ionograms.feed:IonogramFeed",
    training=Training(
        recipes={
            "spread-f-compact": RecipeSpec("echowatch.training.spread_f.recipe:SpreadFCompact", "the shipped network"),
            "spread-f-resnet50": RecipeSpec(
                f"{_PAPER}.transfer:ResNet50Transfer", "the paper's best: a head on a frozen ResNet-50"
            ),
            "spread-f-vgg16": RecipeSpec(f"{_PAPER}.transfer:Vgg16Transfer", "the paper's head on a frozen VGG16"),
            "spread-f-inception": RecipeSpec(
                f"{_PAPER}.transfer:InceptionTransfer", "the paper's head on a frozen InceptionV3"
            ),
            "spread-f-cnn": RecipeSpec(f"{_PAPER}.baselines:SimpleCnn", "the paper's seven-layer CNN"),
            "spread-f-autoencoder": RecipeSpec(f"{_PAPER}.baselines:Autoencoder", "the paper's autoencoder"),
            "spread-f-svm": RecipeSpec(f"{_PAPER}.svm:Svm", "the paper's support vector machine"),
        },
        remake="echowatch.training.spread_f.remake:train",
        dataset_from_files="echowatch.training.datasets.spread_f:read_samples",
        dataset_options=("labels", "rename", "fetch", "url", "pause"),
        dataset_from_reviews="echowatch.training.datasets.reviewed:spread_f_samples",
        scorer="echowatch.training.evaluation.spread_f:SpreadFScorer",
        complete_input=with_all_planes,
        model_input=sample_input,
    ),
)
