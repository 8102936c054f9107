"""Any sequence of changes and corrections ends in the catalogue of a clean run on the final state."""

import os
import random
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from itertools import product

import numpy as np
import pytest

from echowatch.catalog.reviews import writing
from echowatch.catalog.reviews.records import ReviewVerdict
from echowatch.simulate.eiscat.files import madrigal_file
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.simulate.insects.files import TARGET_HEADER, netcdf_file, target_rows
from echowatch.simulate.sar.feed import BOX
from tests.insects import nights
from tests.land_cover import scenes
from tests.pmse.runs import LATE_EVENING, part_of, run_of, sky
from tests.spread_f.files import MIDNIGHT, picture
from tests.support.files import write

SITES = ("AA111", "BB222")
ZONES = (None, "America/Lima", "Asia/Tokyo")
SMALL_BOX = [15.484, 58.485, 15.5, 58.493]
SEEDS = int(os.environ.get("ECHOWATCH_SEEDS", 4))
# In this sequence, the only file that gives a position is forgotten, and comes back after its site is renamed.
POSITION_BROUGHT_BACK = ("insects", 31)


@dataclass(frozen=True)
class File:
    site: str
    slot: int
    """Files in nearby slots touch or overlap in time."""
    has_event: bool
    length: int = 1
    suffix: str = ""
    """Changes when the file is renamed."""


def ionogram(file):
    time = datetime.fromtimestamp(MIDNIGHT.timestamp() + 900 * file.slot, UTC)
    return f"{time:%Y%m%d_%H%M}{file.suffix}.png", picture("S" if file.has_event else "N")


@cache
def eiscat_run(file):
    run = run_of(sky([Layer(5, 70)] * file.has_event, 80, seed=file.slot), start=LATE_EVENING + 2400 * file.slot)
    site = {"AA111": "TRO-VHF", "BB222": "TRO-UHF"}[file.site]
    return f"{file.slot}{file.suffix}.hdf5", madrigal_file(replace(part_of(run, 0, 20 * file.length), site=site))


@cache
def insect_night(file):
    night = nights.night(nights.layer(nights.hours(2.5), 0.2, 2.3, 500, peak=5 * file.has_event), file.slot)
    night, scans = replace(night, start=night.start + 66 * 100 * file.slot), slice(34 * file.length)
    if file.slot % 2:
        part = replace(night, start=night.start[scans], values=night.values[scans], rain=night.rain[scans])
        return f"{file.slot}{file.suffix}.nc", netcdf_file(part)
    rows = (target_rows(np.random.default_rng(n), night, slice(34 * n, 34 * n + 34)) for n in range(file.length))
    return f"{file.slot}{file.suffix}.csv", TARGET_HEADER + b"".join(rows)


@cache
def sar_scene(file):
    return f"{file.slot}{file.suffix}.zip", *scenes.zipped(file.slot, changed=file.has_event).values()


MAKERS = {"spread-f": ionogram, "pmse": eiscat_run, "insects": insect_night, "land-cover": sar_scene}


class Story:
    """Makes random changes to a home, and keeps the state that they lead to."""

    def __init__(self, home, rng):
        self.home, self.rng, self.make = home, rng, MAKERS[home.stream]
        self.files, self.choices, self.renames, self.reviews = {}, dict.fromkeys(SITES, 0), [], 0
        self.forgotten = {}
        """The length that each forgotten file had then."""
        scenes.terrain(home.root)
        home.start(self.settings())

    def settings(self):
        lines = [f"[streams.{self.home.stream}]"]
        for site, choice in self.choices.items():
            lines += [f'sites.{site}.sources = [{{ type = "folder", path = "{site}" }}]']
            if self.home.stream == "land-cover":
                lines += [f"sites.{site}.bbox = {SMALL_BOX if choice else BOX}"]
            elif ZONES[choice]:
                lines += [f'sites.{site}.time_zone = "{ZONES[choice]}"']
        return "\n".join(
            lines + ['terrain = { dem = "dem", geoid = "geoid.tif" }'] * (self.home.stream == "land-cover")
        )

    def on_disk(self, *files):
        return {f"{file.site}/{name}": content for file in files for name, content in [self.make(file)]}

    def path(self, file):
        return self.home.root / file.site / self.make(file)[0]

    def put(self, file):
        self.files[file.site, file.slot] = file
        write(self.home.root, self.on_disk(file))

    def any_file(self):
        return self.files[self.rng.choice(sorted(self.files))]

    def add(self):
        site, slot = self.rng.choice(SITES[:1] * 2 + SITES[1:]), self.rng.randrange(5)
        if (site, slot) not in self.files:
            self.put(File(site, slot, self.rng.random() < 0.7, self.rng.randint(1, 3)))
            self.home.scan()

    def grow(self):
        self.put(replace(file := self.any_file(), length=min(file.length + 1, 4)))
        self.home.scan()

    def overwrite(self, then_scan=True):
        # Only the changed parts of a forgotten file would come back, which the state here cannot express.
        if ((file := self.any_file()).site, file.slot) not in self.forgotten:
            self.put(replace(file, has_event=not file.has_event))
        if then_scan:
            self.home.scan()

    def damage_and_restore(self):
        self.path(file := self.any_file()).write_bytes(b"\0half")
        before = self.home.contents()
        assert self.home.scan().contents() == before
        self.put(file)
        self.home.scan()

    def rename_file(self):
        renamed = replace(file := self.any_file(), suffix=file.suffix + "_x")
        self.path(file).rename(self.path(renamed))
        self.files[file.site, file.slot] = renamed
        self.home.scan()

    def change_settings(self):
        self.choices[self.rng.choice(SITES)] = self.rng.randrange(len(ZONES))
        if self.rng.random() < 0.3:
            self.overwrite(then_scan=False)
        self.home.start(self.settings())

    def rename_site(self):
        if present := [site for (site,) in self.home.rows("SELECT site FROM site_totals ORDER BY 1")]:
            old = self.rng.choice(present)
            self.renames.append((old, self.rng.choice([site for site in (*present, "CC333", "DD444") if site != old])))
            self.home.rename_site(*self.renames[-1])

    def forget(self):
        name = self.path(self.any_file()).name
        self.home.let_files_rest().forget(name)
        self.forgotten |= {key: file.length for key, file in self.files.items() if self.path(file).name == name}

    def retry(self):
        self.forgotten.clear()
        self.home.retry()

    def review(self):
        if events := self.home.events():
            with self.home.catalog.transaction() as db:
                writing.review_event(db, self.rng.choice(events)["id"], self.rng.choice(list(ReviewVerdict)[:2]))
            self.reviews += 1

    def restart(self):
        self.home.start()

    def replay_cleanly(self, clean):
        """Read the final files once, with the final settings, names and reviews."""
        scenes.terrain(clean.root)
        clean.start(self.settings())
        for old, new in self.renames:
            clean.rename_site(old, new)
        for key, length in self.forgotten.items():
            clean.write(self.on_disk(early := replace(self.files[key], length=length, suffix="_early")))
            clean.forget(self.make(early)[0])
            (clean.root / early.site / self.make(early)[0]).rename(
                clean.root / self.path(self.files[key]).relative_to(self.home.root)
            )
            clean.scan()
        clean.write(self.on_disk(*self.files.values()))
        copy_reviews(self.home, clean)


def copy_reviews(source, target):
    with target.catalog.transaction() as db:
        for table in ("reviews", "review_parts", "review_scopes", "replaced_reviews"):
            for row in source.rows(f"SELECT * FROM {table}"):
                db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
        db.execute("INSERT INTO stale_windows SELECT id FROM windows")
    target.scan()


def comparable(home):
    """An event that only a review keeps up has the measures that the reviewer saw, which no clean run can know."""
    # A piece of a split episode has detections, though they carry the id of another piece.
    query = """SELECT event_id FROM detections UNION SELECT listed.event_id FROM event_reviews AS listed
               JOIN detections AS found USING (stream, site)
               WHERE stream = 'spread-f' AND found.start >= listed.start AND found.start < listed.end"""
    detected, (_, *rest) = {id_ for (id_,) in home.rows(query)}, home.contents()
    place = "site", "kind", "start", "end", "review"
    return [
        each | {"id": 0} if each["id"] in detected else [each[key] for key in place] for each in home.events()
    ], rest


@pytest.mark.parametrize(("stream", "seed"), sorted({*product(MAKERS, range(SEEDS)), POSITION_BROUGHT_BACK}))
def test_any_sequence_ends_in_the_catalogue_of_a_clean_run(new_home, stream, seed):
    story = Story(new_home(stream), rng := random.Random(seed))
    steps = [story.add, story.grow, story.overwrite, story.change_settings] * 2
    steps += [story.damage_and_restore, story.rename_file, story.rename_site, story.forget, story.review, story.restart]
    steps = rng.choices([*steps, story.review, story.retry], k=10 if stream == "land-cover" else 24)
    for step in [story.add] * 5 + steps:
        print(step.__name__)
        step()
    story.replay_cleanly(clean := new_home(stream))
    assert comparable(story.home) == comparable(clean)
    assert story.home.rows("SELECT count(*) FROM reviews") == [(story.reviews,)]
    traced = """SELECT DISTINCT start, windows.site, name, sha256
                FROM windows JOIN window_inputs ON window_id = windows.id
                JOIN inputs ON inputs.id = input_id ORDER BY 1, 2, 3, 4"""
    assert story.home.let_files_rest().rows(traced) == clean.let_files_rest().rows(traced)
