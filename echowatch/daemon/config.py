"""The settings in echowatch.toml."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, SecretStr, ValidationError, field_validator, model_validator

from echowatch.daemon.alerts import Webhook
from echowatch.daemon.home import Home
from echowatch.daemon.streams import STREAMS, find_stream
from echowatch.engines.choice import Backend
from echowatch.errors import ConfigError
from echowatch.ingest.insects.settings import InsectInput
from echowatch.ingest.reading import Site
from echowatch.ingest.sar.settings import AreaBox, Survey, TerrainSettings
from echowatch.ingest.sources.copernicus import CopernicusSource
from echowatch.ingest.sources.folder import FolderSource
from echowatch.ingest.sources.giro import GiroSource
from echowatch.ingest.sources.madrigal import MadrigalSource
from echowatch.ingest.sources.noaa import NoaaSource
from echowatch.ingest.sources.settings import HomePath, Settings
from echowatch.stations import Station, known_stations, site_code

Source = Annotated[
    FolderSource | NoaaSource | GiroSource | MadrigalSource | CopernicusSource, Field(discriminator="type")
]


class Address(NamedTuple):
    host: str
    port: int


def parse_address(text: object) -> Address:
    host, colon, port = str(text).rpartition(":")
    if not (host and colon and port.isdecimal() and int(port) < 2**16):
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9478")
    return Address(host.strip("[]"), int(port))


class SiteSettings(Settings):
    name: str | None = None
    latitude: float | None = Field(None, ge=-90, le=90)
    longitude: float | None = Field(None, ge=-180, le=360)
    sources: list[Source] = Field([])
    input: InsectInput | None = None
    bbox: AreaBox | None = None

    @field_validator("sources")
    @classmethod
    def _distinct(cls, sources: list[Source]) -> list[Source]:
        if len({source.name for source in sources}) < len(sources):
            raise ValueError("a site can have each archive, and each folder, only once")
        return sources


class StreamSettings(Settings):
    enabled: bool = True
    model: HomePath | None = None
    sites: dict[str, SiteSettings] = Field({})
    terrain: TerrainSettings = Field({}, validate_default=True)

    @field_validator("sites")
    @classmethod
    def _by_code(cls, sites: dict[str, SiteSettings]) -> dict[str, SiteSettings]:
        coded = {site_code(name): site for name, site in sites.items()}
        if len(coded) < len(sites) or "" in coded:
            raise ValueError("each site needs a code of its own, with a letter or digit in it")
        return coded

    def survey(self, code: str) -> Survey:
        """A site's scenes are mapped for it and for any that shares its folder, and the inbox's for every area."""
        sources = {name: site.sources for name, site in self.sites.items()}
        folders = [source for source in sources.get(code, ()) if isinstance(source, FolderSource)]
        wanted = [name for name in self.sites if code in ("", name) or any(each in folders for each in sources[name])]
        areas = {name: box for name in sorted(wanted, key=code.__ne__) if (box := self.sites[name].bbox)}
        is_online = any(not isinstance(each, FolderSource) for own in sources.values() for each in own)
        fetch = is_online if self.terrain.fetch is None else self.terrain.fetch
        return Survey(areas, self.terrain.model_copy(update={"fetch": fetch}))


class Config(Settings):
    listen: Annotated[Address, BeforeValidator(parse_address)] = Address("127.0.0.1", 9478)
    backend: Backend = Backend.AUTO
    rescan_seconds: float = Field(60, ge=0.1)
    hang_seconds: float = Field(60, ge=0.1)
    keep_downloads_days: float = Field(30, gt=0)
    downloads_gb: float = Field(100, ge=0)
    quicklooks_gb: float = Field(1, ge=0)
    review_token: SecretStr | None = None
    alerts: dict[str, Webhook] = Field({})
    streams: dict[str, StreamSettings] = Field({})

    @field_validator("review_token")
    @classmethod
    def _hard_to_guess(cls, token: SecretStr) -> SecretStr:
        if not re.fullmatch(r"[\w.~+/=-]{16,}", token.get_secret_value(), re.ASCII):
            raise ValueError("it needs 16 or more letters and digits, such as `openssl rand -hex 16` gives")
        return token

    @model_validator(mode="after")
    def _sources_suit_streams(self) -> Self:
        for name, settings in self.streams.items():
            if not find_stream(name).takes_input_settings and any(site.input for site in settings.sites.values()):
                raise ValueError(f"the sites of {name} take no input table")
            has_areas = "terrain" in settings.model_fields_set or any(site.bbox for site in settings.sites.values())
            if has_areas and not find_stream(name).maps_areas:
                raise ValueError(f"{name} makes no maps, so it takes no bbox and no terrain table")
            usable = ("folder", *find_stream(name).archives)
            for code, source in ((code, source) for code, site in settings.sites.items() for source in site.sources):
                if source.type not in usable:
                    raise ValueError(f"{name} cannot use a {source.type} source, only {', '.join(usable)}")
                if not isinstance(source, FolderSource):
                    source.check_site(self.sites(name)[code])
        return self

    def overridden(self, listen: str | None = None, backend: Backend | None = None) -> Self:
        """With what the command line says."""
        try:
            address = parse_address(listen) if listen else self.listen
        except ValueError as error:
            raise ConfigError(f"--listen: {error}") from None
        return self.model_copy(update={"listen": address, "backend": backend or self.backend})

    @property
    def notice_seconds(self) -> float:
        """How long a passing trouble is shown: until the next scan, so that a scrape sees it."""
        return max(self.rescan_seconds, 2)

    def stream(self, name: str) -> StreamSettings:
        return self.streams.get(name, StreamSettings())

    def enabled_streams(self) -> list[str]:
        return [name for name in STREAMS if self.stream(name).enabled]

    def sources(self, stream: str, home: Home) -> Iterator[tuple[str, Source]]:
        """Each source with its site. The inbox belongs to none."""
        configured = [(code, source) for code, site in self.stream(stream).sites.items() for source in site.sources]
        inbox = FolderSource(type="folder", path=home.inbox(stream))
        yield from [("", inbox)] if all(source != inbox for _, source in configured) else []
        yield from configured

    def sites(self, stream: str) -> dict[str, Site]:
        """What the stream's reader is told about each configured site."""
        stations = {station.code: station for station in self.stations()}
        settings = self.stream(stream)
        if find_stream(stream).maps_areas:
            return {code: Site(code or None, input=settings.survey(code)) for code in ("", *settings.sites)}
        return {
            code: Site(code, stations[code].latitude, stations[code].longitude, site.input)
            for code, site in settings.sites.items()
        }

    def stations(self) -> list[Station]:
        """The shipped table, with what the configured sites add or correct."""
        stations = {station.code: station for station in known_stations()}
        for code, site in (item for stream in self.streams.values() for item in stream.sites.items()):
            given = site.model_dump(include=set(Station._fields), exclude_none=True)
            if box := site.bbox:
                given = {"longitude": (box.west + box.east) / 2, "latitude": (box.south + box.north) / 2} | given
            if given.get("longitude", 0) > 180:
                given["longitude"] -= 360
            stations[code] = stations.get(code, Station(code, None, None, None))._replace(**given)
        return list(stations.values())


def load_config(home: Home) -> Config:
    """With no file, the defaults: every stream's inbox, and nothing that uses the network."""
    try:
        table = tomllib.loads(home.config.read_text(encoding="utf-8-sig"))
        return Config.model_validate(table, context={"home": home.root})
    except FileNotFoundError:
        return Config()
    except ValidationError as error:
        # The values are left out, since a URL may hold a password.
        raise ConfigError(f"{home.config}: " + "; ".join(map(_explain, error.errors()))) from None
    except (OSError, ValueError, ConfigError) as error:
        raise ConfigError(f"{home.config}: {error}") from error


def _explain(fault: Mapping[str, Any]) -> str:
    where = ".".join(str(part) for part in fault["loc"])
    if fault["type"] != "extra_forbidden":
        return f"{where}: {fault['msg'].removeprefix('Value error, ')}".removeprefix(": ")
    schema = Config.model_json_schema()
    keys = {key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())}
    if fault["loc"][-1] in keys:
        return f"the key {where} does not belong in that table"
    guesses = get_close_matches(fault["loc"][-1], keys, n=1)
    return f"unknown key {where}" + (f" (did you mean {guesses[0]}?)" if guesses else "")
