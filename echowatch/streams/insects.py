"""The insects stream: layers, take-off and landing in the counts of an insect radar or a cloud radar."""

from typing import Annotated, Any

from pydantic import Field

from echowatch.detectors.insects.detector import InsectDetector
from echowatch.detectors.insects.measuring import INSECT_MEASURER
from echowatch.detectors.insects.tracker import InstanceTracker
from echowatch.detectors.insects.viewer import InsectViewer
from echowatch.engines.bundle import SHIPPED
from echowatch.ingest.insects import reader, scans
from echowatch.ingest.insects.settings import InsectInput
from echowatch.ingest.reading import Site
from echowatch.ingest.sources.cloudnet import CloudnetSource
from echowatch.ingest.sources.folder import FolderSource
from echowatch.ingest.sources.polled import series_prefix
from echowatch.streams.stream import RecipeSpec, Stream, Training
from echowatch.streams.stream_settings import BY_TYPE, SiteSettings, StreamSettings


class InsectRadarSettings(SiteSettings):
    """An insect radar, with an `input` table that says how its files are written."""

    sources: list[Annotated[FolderSource | CloudnetSource, BY_TYPE]] = Field([])
    input: InsectInput | None = None

    def reader_settings(self) -> InsectInput | None:
        return self.input


class InsectSettings(StreamSettings):
    """The table [streams.insects]."""

    sites: dict[str, InsectRadarSettings] = Field({})

    @classmethod
    def describe(cls, site: Site) -> dict[str, Any]:
        """The position is stored with the scans, and `input.time_zone` takes the place of the site's."""
        described = super().describe(site) | {"latitude": site.latitude, "longitude": site.longitude}
        if site.input and site.input.time_zone:
            described["time_zone"] = site.input.time_zone
        return described


INSECTS = Stream(
    name="insects",
    read=reader.read_matrix,
    follow=reader.follow_targets,
    reader_version=3,
    select=scans.select,
    max_file_bytes=reader.MAX_FILE_BYTES,
    is_by_product=reader.is_by_product,
    series_prefix=series_prefix,
    detector=InsectDetector(),
    tracker=InstanceTracker(),
    viewer=InsectViewer(),
    measurer=INSECT_MEASURER,
    default_model=SHIPPED / "insects",
    settings=InsectSettings,
    demo_feed="echowatch.simulate.insects.feed:InsectFeed",
    training=Training(
        recipes={
            "insects-compact": RecipeSpec("echowatch.training.insects.recipe:InsectCompact", "the shipped U-Net"),
            "insects-hff-net": RecipeSpec(
                "echowatch.training.papers.insects.recipe:HffNetRecipe",
                "the paper's HFF-Net; GC, SASPP and DCMF can be switched off",
            ),
            "insects-mask-rcnn": RecipeSpec(
                "echowatch.training.papers.insects.recipe:MaskRcnnRecipe", "the paper's baseline, Mask R-CNN"
            ),
            "insects-stylegan2": RecipeSpec(
                "echowatch.training.papers.insects.gan_recipe:StyleGanRecipe",
                "a generator of samples for `dataset --generator`: the paper's StyleGAN2 with ADA",
                detects=False,
            ),
        },
        remake="echowatch.training.insects.remake:train",
        dataset_from_files="echowatch.training.datasets.insects:read_samples",
        dataset_options=("images", "peak-count"),
        dataset_from_reviews="echowatch.training.datasets.reviewed:insect_samples",
        scorer="echowatch.training.evaluation.insects:InsectScorer",
    ),
)
