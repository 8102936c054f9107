"""The settings that every stream has. A stream subclasses these to add its own keys and sources."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import Field, GetPydanticSchema, field_validator

from echowatch.core.joining_rule import JoiningRule
from echowatch.core.stations import Station, site_code
from echowatch.errors import ConfigError
from echowatch.ingest.reading import Site
from echowatch.ingest.sources.folder import FolderSource
from echowatch.ingest.sources.polled import PolledSource
from echowatch.ingest.sources.settings import HomePath, Settings

Source = FolderSource | PolledSource
BY_TYPE = Field(discriminator="type")
FolderOnly = Annotated[Source, GetPydanticSchema(lambda _, schema_of: schema_of(Annotated[FolderSource, BY_TYPE]))]
OK, NOTE, FAIL = "ok", "note", "FAIL"


class Check(NamedTuple):
    """One line of the report of `echowatch doctor`."""

    result: str
    subject: str
    detail: str


class SiteSettings(Settings):
    """The table [streams.STREAM.sites.CODE]."""

    name: str | None = None
    latitude: float | None = Field(None, ge=-90, le=90)
    longitude: float | None = Field(None, ge=-180, le=360)
    time_zone: ZoneInfo | None = None
    sources: Sequence[FolderOnly] = Field([])
    """Folders only, unless a subclass names more kinds."""

    @field_validator("sources")
    @classmethod
    def _distinct(cls, sources: Sequence[Source]) -> Sequence[Source]:
        if len({source.name for source in sources}) < len(sources):
            raise ValueError("a site can have each archive, and each folder, only once")
        return sources

    def station_fields(self) -> dict[str, Any]:
        """Return what this site adds to the station table, or corrects in it."""
        return self.model_dump(include=set(Station._fields), exclude_none=True)

    def reader_settings(self) -> object:
        """Return what the stream's reader finds in `Site.input`."""
        return None


class StreamSettings(Settings):
    """The table [streams.STREAM]."""

    enabled: bool = True
    model: HomePath | None = None
    sites: Mapping[str, SiteSettings] = Field({})

    @field_validator("sites")
    @classmethod
    def _by_code(cls, sites: Mapping[str, SiteSettings]) -> Mapping[str, SiteSettings]:
        coded = {site_code(name): site for name, site in sites.items()}
        if len(coded) < len(sites) or "" in coded:
            raise ValueError("each site needs a code of its own, with a letter or digit in it")
        return coded

    def joining_rule(self) -> JoiningRule | None:
        """Return the rule for the stream's tracker, if that is a `RuledTracker`."""
        return None

    def forecast_histories(self) -> Mapping[str, Path] | None:
        """Return the files of older observations, by site, if the stream is one that is forecast."""
        return None

    def all_sources(self) -> list[tuple[str, Source]]:
        """Return each configured source with the code of its site."""
        return [(code, source) for code, site in self.sites.items() for source in site.sources]

    def reader_sites(self, stations: Mapping[str, Station]) -> dict[str, Site]:
        """Return what the reader is told about each site, by its code. The inbox has an empty code."""
        zones = {code: site.time_zone for code, site in self.sites.items()}
        return {"": Site(time_zones=zones)} | {
            code: Site(code, stations[code].latitude, stations[code].longitude, site.reader_settings(), zones)
            for code, site in self.sites.items()
        }

    @classmethod
    def describe(cls, site: Site) -> dict[str, Any]:
        """Return the settings that affect what is read from a site's files. They are stored, so none may be secret."""
        own = site.input.model_dump(exclude_defaults=True) if isinstance(site.input, Settings) else site.input
        if site.code:
            return {"time_zone": site.time_zones.get(site.code), "input": own}
        return {"time_zones": {code: zone for code, zone in site.time_zones.items() if zone}, "input": own}

    def checks(self, stream: str) -> Iterator[Check]:
        """Run the stream's own checks for `echowatch doctor`."""
        return iter(())

    def cache_folders(self) -> list[Path]:
        """Return the folders that the stream fills, other than the standard ones in the home."""
        return []

    @classmethod
    def with_options(cls, stream: str, site: Site, cache: Path, **options: Any) -> Site:
        """Return the site with a command's options applied. `cache` is a folder for downloads."""
        if given := [name.replace("_", "-") for name, value in options.items() if value]:
            raise ConfigError(f"{stream} takes no --{given[0]} option")
        return site
