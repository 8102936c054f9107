"""`echowatch status`."""

import json
import time
from pathlib import Path

from echowatch.api.formats import length_in_words
from echowatch.catalog.connection import open_read_only
from echowatch.catalog.events.alerts import refused_alerts
from echowatch.catalog.inputs import forgetting, sites
from echowatch.catalog.queries import overview
from echowatch.catalog.queries.event_list import Record
from echowatch.catalog.queries.overview import INPUT_STATES
from echowatch.catalog.queries.unusable import RECENT_DAYS, unusable_reasons
from echowatch.catalog.reviews import anchoring
from echowatch.cli.console import print_table
from echowatch.cli.options import HomeOption, JsonOption
from echowatch.core.times import DAY_S, iso
from echowatch.errors import ConfigError
from echowatch.jobs.outdated import outdated_report
from echowatch.settings.home import Home

FAULTS_SHOWN, UNUSABLE_SHOWN = 20, 5
REVIEWS_CHECKED = 2000


def status(home_folder: HomeOption = Path(), as_json: JsonOption = False) -> None:
    """Show what the daemon has done, its problems, each site's newest data, and the inputs that had faults."""
    report = status_report(home := Home(home_folder))
    with open_read_only(home.catalog) as db:
        try:
            report["outdated"] = outdated_report(home, db)
        except PermissionError:
            report["outdated"] = []  # only the settings' owner can tell
        except ConfigError as error:
            report |= {"outdated": [], "troubles": report["troubles"] | {"settings": str(error)}}
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _print_report(report)


def status_report(home: Home) -> Record:
    """Return what `status` shows of the catalogue and the daemon, in the form that `--json` prints."""
    with open_read_only(home.catalog) as db:
        streams, events = overview.input_counts(db), overview.event_totals(db)
        retired = sites.retired(db)
        return {
            "running": home.is_claimed(),
            "troubles": home.troubles(),
            "inputs": {state: sum(counts[state] for counts in streams.values()) for state in INPUT_STATES},
            "streams": streams,
            "events": {name: sum(row[name] for row in events) for name in ("events", "open")},
            "sites": [
                site
                | {
                    "newest": iso(site["newest"]),
                    "age_s": round(time.time() - site["newest"]),
                    "retired": site["site"] in retired,
                }
                for site in overview.site_totals(db)
            ],
            "sources": [_with_iso(s, "succeeded", "failing_since") for s in overview.source_states(db)],
            "forgotten": forgetting.count_forgotten(db),
            "reviews_without_data": anchoring.count_without_data(db, REVIEWS_CHECKED),
            "unread": overview.unread_files(db),
            "unusable": unusable_reasons(db),
            "unusable_inputs": [_with_iso(r, "start", "end") for r in overview.latest_unusable(db, UNUSABLE_SHOWN)],
            "alerts": [_with_iso(each, "since") for each in overview.waiting_alerts(db)],
            "refused_alerts": [_with_iso(each, "latest") for each in refused_alerts(db, time.time() - 7 * DAY_S)],
            "faults": [_with_iso(r, "finished") for r in overview.latest_faults(db, FAULTS_SHOWN)],
        }


def _with_iso(record: Record, *times: str) -> Record:
    return record | {name: record[name] and iso(record[name]) for name in times}


def _advice(outdated: Record) -> str:
    lost = {"are gone": outdated["files_gone"], "were overwritten": outdated["files_overwritten"]}
    can_mend = outdated["windows"] or outdated["inputs"] > sum(lost.values())
    advice = [f"run `echowatch backfill {outdated['stream']} --reprocess`"] if can_mend else []
    advice += [f"{count} cannot be mended, because their files {fate}" for fate, count in lost.items() if count]
    advice += ["if their results are wrong, remove them with `echowatch forget`"] * any(lost.values())
    return "; ".join(advice)


def _print_report(report: Record) -> None:
    print(f"daemon  {'running' if report['running'] else 'not running'}")
    print("inputs  " + ", ".join(f"{count} {state}" for state, count in report["inputs"].items()))
    print("events  {events}, of which {open} open".format(**report["events"]))
    if count := report["forgotten"]:
        print(f"{count} inputs are wholly or partly forgotten. `echowatch retry` brings them back.")
    for site, count in report["reviews_without_data"].items():
        print(f"{count} reviews at {site} apply to nothing, because their data was moved or forgotten.")
    tables: dict[tuple[str, ...], list[tuple[object, ...]]] = {
        ("trouble with", "cause"): list(report["troubles"].items()),
        ("stream", "site", "newest data", "age", "observed h", "detected h"): [
            (
                s["stream"],
                s["site"],
                s["newest"],
                "retired" if s["retired"] else length_in_words(s["age_s"]),
                f"{s['observed_s'] / 3600:.1f}",
                f"{s['detected_s'] / 3600:.1f}",
            )
            for s in report["sites"]
        ],
        ("stream", "site", "source", "last success", "failing since", "error"): [
            (s["stream"], s["site"] or None, s["source"], s["succeeded"], s["failing_since"], s["error"])
            for s in report["sources"]
        ],
        ("stream", "site", f"unusable in its last {RECENT_DAYS} days", "because"): [
            (u["stream"], u["site"], f"{u['passes']} passes" if u["passes"] else f"{u['hours']:.1f} h", u["reason"])
            for u in report["unusable"]
        ],
        ("site", "latest unusable time", "input", "because"): [
            (u["site"], u["start"], u["name"], u["reason"]) for u in report["unusable_inputs"]
        ],
        ("webhook", "alerts waiting", "since", "error"): [tuple(each.values()) for each in report["alerts"]],
        ("webhook", "alerts refused this week", "latest", "error"): [
            tuple(each.values()) for each in report["refused_alerts"]
        ],
        ("files not read", "such as", "because"): [(u["files"], u["example"], u["reason"]) for u in report["unread"]],
        ("stream", "outdated because", "inputs", "windows", "what to do"): [
            (each["stream"], each["cause"], each["inputs"], each["windows"], _advice(each))
            for each in report["outdated"]
        ],
        ("finished", "input", "state", "reason"): [
            (r["finished"], r["name"], r["state"], r["reason"]) for r in report["faults"]
        ],
    }
    for headings, rows in tables.items():
        if rows:
            print()
            print_table(headings, rows)
