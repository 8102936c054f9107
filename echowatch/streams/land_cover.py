"""The land-cover stream: five-class maps of Sentinel-1 scenes, and the changes between passes."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from echowatch.core.host import LOWEST_PRIORITY
from echowatch.core.stations import Station
from echowatch.core.times import DAY_S
from echowatch.detectors.land_cover.detector import LandCoverDetector, map_scene
from echowatch.detectors.land_cover.tracker import ChangeTracker
from echowatch.detectors.land_cover.viewer import LandCoverViewer
from echowatch.engines.bundle import SHIPPED, Bundle
from echowatch.errors import ConfigError, EchowatchError, missing_extra
from echowatch.ingest.reading import Site
from echowatch.ingest.sar import names
from echowatch.ingest.sar.settings import AreaBox, Box, LayerSettings, MapSettings, TerrainSettings, checked_box
from echowatch.ingest.sources.copernicus import CopernicusSource
from echowatch.ingest.sources.copernicus_login import Login
from echowatch.ingest.sources.folder import FolderSource
from echowatch.ingest.sources.settings import HomePath
from echowatch.streams.stream import RecipeSpec, Resources, Stream, Training, output_shapes
from echowatch.streams.stream_settings import BY_TYPE, FAIL, NOTE, OK, Check, SiteSettings, StreamSettings

_PAPER = "echowatch.training.papers.land_cover"
# The site code of an area that is given only on the command line.
AREA_CODE = "AREA"


class AreaSettings(SiteSettings):
    """An area to map, whose scenes come from folders or Copernicus."""

    sources: list[Annotated[FolderSource | CopernicusSource, BY_TYPE]] = Field([])
    bbox: AreaBox | None = None

    def station_fields(self) -> dict[str, Any]:
        box = self.bbox
        centre = {"longitude": (box.west + box.east) / 2, "latitude": (box.south + box.north) / 2} if box else {}
        return centre | super().station_fields()


class LandCoverSettings(StreamSettings):
    """The table [streams.land-cover]."""

    sites: dict[str, AreaSettings] = Field({})
    terrain: TerrainSettings = Field({}, validate_default=True)
    layers: tuple[Literal["backscatter", "probabilities"], ...] = ()
    """The optional GeoTIFFs to write for each map."""
    layers_folder: HomePath = Field(Path("maps"), validate_default=True)

    def reader_sites(self, stations: Mapping[str, Station]) -> dict[str, Site]:
        return {code: Site(code or None, input=self._map_settings(code)) for code in ("", *self.sites)}

    @classmethod
    def describe(cls, site: Site) -> dict[str, Any]:
        areas, terrain, *_ = site.input or MapSettings()
        return {"areas": dict(areas), "dem": terrain.dem, "geoid": terrain.geoid, "orbits": terrain.orbits}

    def checks(self, stream: str) -> Iterator[Check]:
        yield self._check_terrain(f"{stream} terrain")
        polled = (each for site in self.sites.values() for each in site.sources if isinstance(each, CopernicusSource))
        for url, account in sorted({(str(source.token_url), source.account) for source in polled}):
            try:
                Login(url, account).credentials()
            except (EchowatchError, OSError) as error:
                # Not a failure, because systemd gives the credentials to the service alone.
                yield Check(NOTE, f"{stream} account", str(error))
            else:
                yield Check(OK, f"{stream} account", f"the credentials of {account} are set, but were not tried")

    def cache_folders(self) -> list[Path]:
        return [self.terrain.cache, self.layers_folder]

    @classmethod
    def with_options(cls, stream: str, site: Site, cache: Path, **options: Any) -> Site:
        """Return the site with only its own area, and with the options in place of its settings.

        The value of `backscatter` or `probabilities` is the folder to write that layer in.
        """
        settings = site.input or MapSettings({}, TerrainSettings(cache=cache / "terrain"))
        areas = {code: box for code, box in settings.areas.items() if code == site.code}
        if bbox := options.pop("bbox"):
            areas = {site.code or AREA_CODE: parse_box(bbox)}
        options["fetch"] = options.pop("fetch_terrain")
        folders = {name: folder for name in ("backscatter", "probabilities") if (folder := options.pop(name, None))}
        layers = LayerSettings(tuple(folders), next(iter(folders.values()), Path()))
        terrain = settings.terrain.model_copy(update={name: value for name, value in options.items() if value})
        return site._replace(input=settings._replace(areas=areas, terrain=terrain, layers=layers))

    def _map_settings(self, code: str) -> MapSettings:
        """A site's scenes are mapped for it and for sites that share its folder. The inbox's are mapped for all."""
        sources = {name: site.sources for name, site in self.sites.items()}
        folders = [source for source in sources.get(code, ()) if isinstance(source, FolderSource)]
        wanted = [name for name in self.sites if code in ("", name) or any(each in folders for each in sources[name])]
        areas = {name: box for name in sorted(wanted, key=code.__ne__) if (box := self.sites[name].bbox)}
        is_online = any(not isinstance(each, FolderSource) for own in sources.values() for each in own)
        fetch = is_online if self.terrain.fetch is None else self.terrain.fetch
        layers = LayerSettings(tuple(dict.fromkeys(self.layers)), self.layers_folder, has_site_folders=True)
        return MapSettings(areas, self.terrain.model_copy(update={"fetch": fetch}), layers=layers)

    def _check_terrain(self, subject: str) -> Check:
        terrain = self._map_settings("").terrain
        # Without terrain or downloads in the settings, the user may have only analysis-ready files, or none at all.
        unfit = FAIL if terrain.fetch or terrain.dem or terrain.geoid else NOTE
        try:
            from echowatch.ingest.sar.terrain import Terrain

            if terrain.geoid or not terrain.fetch:
                Terrain(terrain)  # in the other case this would download the geoid
            elif terrain.dem and not terrain.dem.exists():
                return Check(FAIL, subject, f"there is no DEM at {terrain.dem}")
            return Check(
                OK, subject, "what is not given will be fetched" if terrain.fetch else "it has a DEM and a geoid"
            )
        except ModuleNotFoundError as error:
            return Check(unfit, subject, missing_extra("it", error, "sar"))
        except EchowatchError as error:
            return Check(unfit, subject, str(error))


def parse_box(text: str) -> Box:
    """Read the value of --bbox."""
    try:
        edges = Box(*map(float, text.replace(",", " ").split()))
    except (ValueError, TypeError):
        raise ConfigError(f"--bbox takes four numbers, west,south,east,north, not {text!r}") from None
    try:
        return checked_box(edges)
    except ValueError as error:
        raise ConfigError(f"--bbox: {error}") from None


def _class_counts(bundle: Bundle) -> dict[str, tuple[int, ...]]:
    """The models must agree in their classes, but may differ in resolution."""
    return {name: shape[:1] for name, shape in output_shapes(bundle).items()}


LAND_COVER = Stream(
    name="land-cover",
    read=map_scene,
    input_of=names.product_of,
    max_file_bytes=names.MAX_FILE_BYTES,
    is_by_product=names.is_by_product,
    companions_of=names.companions_of,
    group_files=names.group_files,
    reader_version=2,
    detector=LandCoverDetector(),
    tracker=ChangeTracker(),
    viewer=LandCoverViewer(),
    default_model=SHIPPED / "land-cover",
    required_shapes=_class_counts,
    settings=LandCoverSettings,
    # A scene takes minutes, a gigabyte and most of the cores. It is too large to store, so only its map is kept.
    resources=Resources(
        batch_size=1,
        batches_per_worker=1,
        live_workers=1,
        job_workers=2,
        idle_workers=0,
        niceness=LOWEST_PRIORITY,
        timeout_factor=15,
        network_stage="read",
    ),
    # Copernicus promises a scene within a day, and sometimes takes longer.
    news_s=4 * DAY_S,
    demo_feed="echowatch.simulate.sar.feed:SarFeed",
    training=Training(
        recipes={
            "land-cover-compact": RecipeSpec(
                "echowatch.training.land_cover.recipe:LandCoverCompact", "the starter U-Net"
            ),
            "land-cover-unet": RecipeSpec(f"{_PAPER}:LandCoverUNet", "the paper's U-Net"),
            "land-cover-pspnet": RecipeSpec(f"{_PAPER}:LandCoverPspNet", "the paper's PSPNet"),
            "land-cover-hrnet": RecipeSpec(f"{_PAPER}:LandCoverHrNet", "the paper's best: HRNet"),
        },
        remake="echowatch.training.land_cover.remake:train",
        dataset_from_files="echowatch.training.datasets.land_cover:read_samples",
        dataset_options=("labels", "legend", "bbox", "dem", "geoid", "orbits", "fetch-terrain", "no-speckle-filter"),
        dataset_from_reviews=None,
        scorer="echowatch.training.evaluation.land_cover:LandCoverScorer",
    ),
)
