"""Tables with described columns, and writing them as CSV, JSON, GeoJSON or Parquet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from itertools import islice
from typing import Any, NamedTuple, TextIO

from echowatch.api import formats
from echowatch.catalog.queries.event_list import BATCH_ROWS, Record
from echowatch.core.columns import Column
from echowatch.core.stations import Station

_PARSERS = {"time": datetime.fromisoformat, "local time": datetime.fromisoformat, "date": date.fromisoformat}


class Table(NamedTuple):
    """Rows with one plain Python value for each column. Times are ISO 8601 text, and a missing value is None."""

    columns: Sequence[Column]
    rows: Iterable[Sequence[Any]]

    @classmethod
    def of_records(cls, columns: Sequence[Column], records: Iterable[Record]) -> "Table":
        """Make a table from dictionaries. A column that one of them lacks is missing there."""
        return cls(columns, ([record.get(column.name) for column in columns] for record in records))

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return [column.name for column in self.columns]

    def records(self) -> Iterator[Record]:
        """Iterate over the rows as dictionaries, as JSON shows them."""
        names = self.names
        return (dict(zip(names, row, strict=True)) for row in self.rows)

    def typed_records(self) -> Iterator[Record]:
        """Iterate over the rows as dictionaries, with times as `datetime` and dates as `date`."""
        parsers = {each.name: _PARSERS[each.type] for each in self.columns if each.type in _PARSERS}
        for record in self.records():
            yield record | {name: parse(record[name]) for name, parse in parsers.items() if record[name]}

    def batches(self) -> Iterator[list[Sequence[Any]]]:
        """Iterate over groups of rows, each given as its columns."""
        rows = iter(self.rows)
        while batch := list(islice(rows, BATCH_ROWS)):
            yield list(zip(*batch, strict=True))


def write_table(table: Table, form: str, out: TextIO, stations: Mapping[str, Station] | None = None) -> None:
    """Write a table as csv, json, geojson or parquet. GeoJSON places each row at the station in its column `site`."""
    if form == "csv":
        formats.write_csv(table.names, table.batches(), out)
    elif form == "json":
        formats.write_json(table.records(), out)
    elif form == "geojson":
        formats.write_geojson(table.records(), stations or {}, out)
    else:
        formats.write_parquet(table.columns, table.batches(), out.buffer)
