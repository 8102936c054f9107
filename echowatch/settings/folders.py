"""Which site a file belongs to, going by the configured folders, and which files lie where nothing reads them."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from echowatch.ingest.sources.folder import FolderSource, walk_files
from echowatch.settings.config import Config
from echowatch.settings.home import Home
from echowatch.streams.registry import STREAMS


class SiteFolders:
    """A stream's watched folders. The nearest one that holds a file decides its site."""

    def __init__(self, home: Home, config: Config, stream: str) -> None:
        sources = config.sources(stream, home)
        self._folders = [(code, source.path) for code, source in sources if isinstance(source, FolderSource)]
        self._locate_folder = lru_cache(4096)(self._find)

    def locate(self, path: Path) -> tuple[str | None, Path]:
        """Return a file's site, and its path as the settings spell it, so that one file has one name in the ledger.

        The site is empty for the inbox, and None outside all the folders.
        """
        name = str(path)
        cut = name.rindex("/") or 1
        code, folder = self._locate_folder(name[:cut])
        return code, path if folder is None else folder / path.name

    def _find(self, name: str) -> tuple[str | None, Path | None]:
        """Return a folder's site, and its proper spelling if that is another."""
        folder, configured = Path(name), {path.resolve(): (code, path) for code, path in reversed(self._folders)}
        # Where a link leads comes first. If that is in no watched folder, the place of the link decides.
        for spelling in (folder.resolve(), folder):
            for above in (spelling, *spelling.parents):
                if found := configured.get(above.resolve()):
                    proper = found[1] / spelling.relative_to(above)
                    return found[0], None if proper == folder else proper
        return None, None


def misplaced_files(home: Home, config: Config) -> Iterator[tuple[str, Path]]:
    """Yield each file below inbox/ that is in no watched folder, after the reason why it is not read."""
    enabled, inbox = config.enabled_streams(), home.inbox("")
    sources = [source for name in enabled for _, source in config.sources(name, home)]
    watched = [source.path for source in sources if isinstance(source, FolderSource)]
    for path in walk_files(inbox, lambda _: None, skip=watched):
        if (folder := path.relative_to(inbox).parts[0]) in STREAMS:
            yield f"the stream {folder} is switched off in the settings", path
        else:
            yield "they are in no stream's inbox: move them to a folder such as inbox/spread-f/", path
