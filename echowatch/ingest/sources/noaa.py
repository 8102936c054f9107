"""NOAA's ionosonde archive: HTML indexes of years, days and files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import partial
from html import unescape
from typing import Annotated, Literal
from urllib.parse import unquote, urljoin, urlsplit

from pydantic import Field, HttpUrl

from echowatch.errors import SourceError
from echowatch.ingest.compression import plain_name
from echowatch.ingest.ionograms.names import day_of_year
from echowatch.ingest.sources.archive import ArchiveSource, Day, NothingToFetch, RemoteFile
from echowatch.ingest.sources.http import Client, NotFound, Request

# What is wanted from each of a day's folders. Density profiles end in _EDP.PNG.
WANTED = {"ionogram": r"[\w.()-]+\.(RSF|SBF|NGI)", "image": r"[\w.()-]+(?<!_EDP)\.PNG", "scaled": r"[\w.()-]+\.SAO"}
_HREF = re.compile(r"""href\s*=\s*["']([^"']+)["']""", re.IGNORECASE)

YearFolder = Annotated[str, Field(pattern=r"^[\w/.-]*\{station\}[\w/.-]*\{year\}[\w/.-]*$")]


class NoaaSource(ArchiveSource):
    """Settings for polling NOAA's ionosonde archive."""

    type: Literal["noaa"]
    url: HttpUrl = HttpUrl("https://data.ngdc.noaa.gov/instruments/remote-sensing/active/profilers-sounders/ionosonde/")
    year_folders: list[YearFolder] = Field(
        ["data/{station}/{year}/individual", "data/{station}/individual/{year}"], min_length=1
    )
    folders: list[Literal["ionogram", "image", "scaled"]] = Field(["ionogram", "image", "scaled"], min_length=1)

    def days(self, client: Client, site: str, first: date, last: date) -> Iterator[Day]:
        found = False
        for year in range(last.year, first.year - 1, -1):
            indexes = self._year_indexes(client, site, year)
            found = found or bool(indexes)
            folders: dict[date, list[str]] = {}
            for url, entries in indexes.items():
                for entry in entries:
                    if (day := _day_named(year, entry)) and first <= day <= last:
                        folders.setdefault(day, []).append(url + entry)
            yield from (Day(day, partial(self._files, client, folders[day])) for day in sorted(folders, reverse=True))
        if not found:
            years = " to ".join(map(str, sorted({first.year, last.year})))
            raise NothingToFetch(f"{Request(self.base)} has no folder for {site} in {years}")

    def _year_indexes(self, client: Client, site: str, year: int) -> dict[str, list[str]]:
        """List a year's day folders by URL. The archive has used two path orders, and a new year may have no folder."""
        indexes = {}
        for template in self.year_folders:
            url = self.base + template.format(station=site, year=year).strip("/") + "/"
            with suppress(NotFound):
                indexes[url] = _index(client, url, r"\d{3}/")
        return indexes

    def _files(self, client: Client, day_urls: list[str]) -> list[RemoteFile]:
        files, offered = [], set()
        for day_url in day_urls:
            present = _index(client, day_url, r"(image|ionogram|scaled|drift)/")
            offered |= {name.rstrip("/") for name in present} - set(self.folders)
            for folder in (folder for folder in self.folders if f"{folder}/" in present):
                url = f"{day_url}{folder}/"
                names = _index(client, url, r"\w+_\d{7}.*")
                # A file that is listed both plain and compressed is fetched once.
                once = {plain_name(name): name for name in reversed(names)}
                pattern = re.compile(WANTED[folder], re.IGNORECASE | re.ASCII)
                wanted = sorted(name for plain, name in once.items() if pattern.fullmatch(plain))
                files += [RemoteFile(name, Request(url + name)) for name in wanted if len(name) < 200]
        if offered and not files:
            raise NothingToFetch(f"{Request(day_urls[0])} has only {' and '.join(sorted(offered))}: see `folders`")
        return sorted(files, key=lambda file: re.findall(r"_(\d{7,})", file.name), reverse=True)


def _index(client: Client, url: str, expected: str) -> list[str]:
    """The entries of a folder that match `expected`. A page that is not its index is an error, not an empty folder."""
    here = urlsplit(url)
    page = client.text(Request(url))
    # An index is sent without a length, so nothing else shows that it broke off.
    if "<html" in (lower := page.lower()) and "</html>" not in lower:
        raise SourceError(f"{Request(url)}: the folder index is cut short")
    links = [urlsplit(urljoin(url, unescape(href))) for href in _HREF.findall(page)]
    paths = [link.path for link in links if link.hostname == here.hostname]
    children = {unquote(path.removeprefix(here.path)) for path in paths if path.startswith(here.path)}
    entries = sorted(child for child in children if re.fullmatch(expected, child))
    if not entries and urljoin(here.path, "..") not in paths:
        raise SourceError(f"{Request(url)}: the reply is not a folder index")
    return entries


def _day_named(year: int, entry: str) -> date | None:
    try:
        return day_of_year(year, int(entry[:3])).date()
    except ValueError:
        return None
