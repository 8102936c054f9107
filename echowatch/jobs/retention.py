"""Keeping downloads and quick-looks within their size limits, keeping reviewed files, and cleaning up after a crash."""

import time
from contextlib import suppress
from pathlib import Path

from echowatch.api.quicklooks import QUICKLOOKS
from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.inputs import ledger
from echowatch.catalog.inputs.originals import ORIGINALS, keep_originals
from echowatch.catalog.queries import stored
from echowatch.core.atomic import remove_orphans
from echowatch.core.times import DAY_S
from echowatch.errors import CatalogError
from echowatch.ingest.sources.folder import GB, make_room
from echowatch.settings.config import Config
from echowatch.settings.home import Home

PRUNE_EVERY_S = 600
# A large download is resumed across polls.
ABANDONED_AFTER_S = 7 * DAY_S


def keep_reviewed_files(home: Home, catalog: CatalogWriter) -> None:
    """Keep the files under all reviews. A review keeps its own, but a file may have come or changed since."""
    with suppress(CatalogError), catalog.read() as db:
        keep_originals(db, home.root, stored.review_ids_after(db, 0))


def prune_downloads(home: Home, config: Config, catalog: CatalogWriter) -> None:
    """Delete processed downloads: first those that are too old, and then the oldest until the rest fit."""

    def can_delete(path: Path) -> bool:
        if path.name.startswith(".") and path.suffix == ".part":
            return path.stat().st_mtime < time.time() - ABANDONED_AFTER_S
        with catalog.read() as db:
            return ledger.is_finished(db, path.relative_to(home.downloads).parts[0], path)

    oldest = time.time() - config.keep_downloads_days * DAY_S
    for day in home.downloads.glob("*/*/*/*/"):
        # What cannot be removed now is tried again on the next round.
        with suppress(OSError, CatalogError):
            for path in [path for path in day.iterdir() if path.stat().st_mtime < oldest and can_delete(path)]:
                path.unlink()
            if day.stat().st_mtime < oldest:
                day.rmdir()
    with suppress(OSError, CatalogError):
        make_room(home.downloads, 0, config.downloads_gb * GB, can_delete)


def prune_partials(home: Home, config: Config) -> None:
    """Delete the half-written files that a crash left. Users' input folders are never touched."""
    own = [home.downloads, home.engine_cache, *(home.root / name for name in ("maps", "models", ORIGINALS, QUICKLOOKS))]
    for folder in {*own, *(cache for settings in config.streams.values() for cache in settings.cache_folders())}:
        with suppress(OSError):
            remove_orphans(folder)


def prune_quicklooks(home: Home, config: Config) -> None:
    """Delete the least recently seen quick-looks until the rest fit. Any of them can be drawn again."""
    with suppress(OSError):
        make_room(home.root / QUICKLOOKS, 0, config.quicklooks_gb * GB, lambda path: path.suffix == ".png")
