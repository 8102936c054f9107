"""A stand-in for a Madrigal server, which answers errors with HTTP 200 as the real one does."""

from datetime import date, datetime
from typing import NamedTuple

from echowatch.simulate.loopback import NOT_FOUND, Reply

ROOT = "/opt/madrigal/experiments"


class _File(NamedTuple):
    content: bytes
    changed: datetime
    kind: int
    category: int


class MadrigalServer:
    def __init__(self) -> None:
        self._experiments: dict[tuple[int, date], dict[str, _File]] = {}

    def publish(
        self, instrument: int, day: date, content: bytes, changed: datetime, kind: int = 6400, category: int = 1
    ) -> None:
        """A second file of one kind for a day replaces the first, under the same name."""
        antenna = "vhf" if instrument == 74 else "uhf"
        path = f"{ROOT}/{day.year}/{antenna}/{day:%d%b%y}/MAD{kind}_{day}_manda_60@{antenna}.hdf5"
        self._experiments.setdefault((instrument, day), {})[path] = _File(content, changed, kind, category)

    def respond(self, path: str, query: dict[str, str]) -> Reply:
        files = {
            name: file for experiment in list(self._experiments.values()) for name, file in experiment.copy().items()
        }
        match path.rpartition("/")[2]:
            case "getExperimentsService.py":
                lines = self._list_experiments(query)
            case "getExperimentFilesService.py":
                listed = list(self._experiments.values())[int(query["id"])].copy()
                lines = [
                    f"{name},{f.kind},GUISDAP params 0,{f.category},Final,0,https://w3id.org/cedar"
                    for name, f in listed.items()
                ]
            case "listFileTimesService.py":
                inside = {name: file for name, file in files.items() if name.startswith(query["expDir"])}
                lines = [
                    "",
                    *(f"'{name.removeprefix(ROOT)[1:]}', {f.changed:%Y-%m-%d %H:%M:%S}" for name, f in inside.items()),
                ]
            case "getMadfile.cgi" if (
                query["fileName"] in files and {"user_fullname", "user_email", "user_affiliation"} <= query.keys()
            ):
                return Reply(files[query["fileName"]].content)
            case "getMadfile.cgi":
                lines = [f"<p>fileName {query['fileName']} not found<p>"]
            case _:
                return NOT_FOUND
        return Reply("".join(f"{line}\n" for line in lines).encode())

    def _list_experiments(self, query: dict[str, str]) -> list[str]:
        first, last = (
            date(*(int(query[edge + part]) for part in ("year", "month", "day"))) for edge in ("start", "end")
        )
        return [
            f"{number},https://example.org/{number},{day}_manda@vhf,3,EISCAT,{code},EISCAT Troms&#xf8; radar,"
            f"{day:%Y,%m,%d},0,0,0,{day:%Y,%m,%d},23,59,59,1,A. Name,pi@example.org,0,0"
            for number, (code, day) in enumerate(list(self._experiments))
            if code == int(query["code"]) and first <= day <= last
        ]
