"""Write the files in dashboards/. Run this script after you change it."""

import json
from pathlib import Path

from grafana_foundation_sdk.builders import barchart, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.runtime import UnknownDataquery
from grafana_foundation_sdk.models.common import GraphDrawStyle
from grafana_foundation_sdk.models.dashboard import DataSourceRef, VariableOption, VariableRefresh

METRICS = DataSourceRef("prometheus", "echowatch-metrics")
CATALOGUE = DataSourceRef("frser-sqlite-datasource", "echowatch-catalogue")

CHOSEN = "stream IN (${stream:sqlstring}) AND site IN (${site:sqlstring})"
IN_RANGE = "start BETWEEN $__from / 1000 AND $__to / 1000"
# The bounds on `hour` let SQLite use its index.
HOURS = f"hourly WHERE {CHOSEN} AND hour BETWEEN $__from / 3600000 - 13 AND $__to / 3600000 + 13 AND {IN_RANGE}"
SERIES = "site || ' ' || stream AS series"
# A satellite's rate counts passes, and any other counts seconds.
OBSERVED, UNUSABLE = "coalesce(passes, observed_s)", "coalesce(unusable_passes, unusable_s)"
DETECTED = "coalesce(detected_passes, detected_s)"
WHOLE = f"total({OBSERVED} + {UNUSABLE})"
RATE = f"total({DETECTED}) / total({OBSERVED})"
BOUNDS = f"total({DETECTED}) / {WHOLE} AS at_least, total({DETECTED} + {UNUSABLE}) / {WHOLE} AS at_most"
IS_DOUBTFUL = f"total({UNUSABLE}) > total({OBSERVED})"
STEP = "iif($__to - $__from > 4e10, 2629800, iif($__to - $__from > 7e8, 86400, 3600))"
TIME = f"CAST(start / {STEP} AS INTEGER) * {STEP} AS time"
SELECTED = 'stream=~"$stream", site=~"$site"'


class Sql(Builder):
    """A query for the SQLite data source, which the SDK does not know."""

    def __init__(self, text: str) -> None:
        self._text = " ".join(text.split())

    def build(self) -> UnknownDataquery:
        form = "time series" if " AS time," in self._text else "table"
        texts = dict.fromkeys(("rawQueryText", "queryText"), self._text)
        return UnknownDataquery({"refId": "A", "queryType": form, "timeColumns": ["time"], **texts})


def from_sql(module, title: str, unit: str, text: str):
    return module.Panel().title(title).unit(unit).span(12).height(8).datasource(CATALOGUE).with_target(Sql(text))


def from_metrics(module, title: str, unit: str, expression: str, legend: str):
    query = prometheus.Dataquery().ref_id("A").expr(expression).legend_format(legend)
    panel = module.Panel().title(title).unit(unit).datasource(METRICS).span(12)
    return (
        panel.height(5).with_target(query.instant()) if module is stat else panel.height(8).with_target(query.range())
    )


def points(panel):
    """Draw a panel with points. Lines would bridge time that was not observed."""
    return panel.draw_style(GraphDrawStyle.POINTS).point_size(6).min(0)


def variable(name: str, query: str):
    chosen = dashboard.QueryVariable(name).datasource(CATALOGUE).query(query).multi(True).include_all(True)
    return chosen.refresh(VariableRefresh.ON_DASHBOARD_LOAD).current(VariableOption(text="All", value="$__all"))


def occurrence_by(title: str, column: str):
    query = f"""SELECT {column} || iif({IS_DOUBTFUL}, ' *', '') AS bin, {RATE} AS occurrence, {BOUNDS}
                FROM {HOURS} AND passes IS NULL GROUP BY {column} ORDER BY bin"""
    title = f"Occurrence by {title}, the chosen radars together (* mostly unusable)"
    return from_sql(barchart, title, "percentunit", query).min(0)


def detection_rates():
    panels = [
        points(
            from_sql(
                timeseries,
                "Occurrence: detected over usable time or passes",
                "percentunit",
                f"""SELECT {TIME}, site || ' ' || stream || iif({IS_DOUBTFUL}, ' (mostly unusable)', '') AS series,
                    {RATE} AS rate FROM {HOURS} GROUP BY 1, site, stream ORDER BY 1""",
            )
        ),
        points(
            from_sql(
                timeseries,
                "Bounds of the occurrence, if none or all of the unusable time had events",
                "percentunit",
                f"SELECT {TIME}, {SERIES}, {BOUNDS} FROM {HOURS} GROUP BY 1, 2 ORDER BY 1",
            )
        ),
        from_sql(
            table,
            "The chosen time as a whole",
            "none",
            f"""SELECT site, stream, {RATE} AS rate, {BOUNDS}, total(observed_s) / 3600 AS observed_h,
                total(unusable_s) / 3600 AS unusable_h, sum(passes) AS passes, sum(unusable_passes) AS unusable_passes,
                iif({IS_DOUBTFUL}, 'mostly unusable', '') AS note FROM {HOURS} GROUP BY 1, 2""",
        ),
        from_sql(
            table,
            "Why time was unusable",
            "none",
            f"""SELECT site, stream, key AS reason, total(value) / 3600 AS unusable_h
                FROM (SELECT * FROM {HOURS}), json_each(by_reason) GROUP BY 1, 2, 3 ORDER BY 4 DESC""",
        ),
        from_sql(
            table,
            "Occurrence by type of spread",
            "none",
            f"""WITH chosen AS (SELECT * FROM {HOURS} AND passes IS NULL),
                whole AS (SELECT stream, site, total(observed_s) AS usable, total(unusable_s) AS unusable
                          FROM chosen GROUP BY 1, 2)
                SELECT site, key AS type, total(value) / usable AS rate, total(value) / (usable + unusable) AS at_least,
                (total(value) + unusable) / (usable + unusable) AS at_most, unusable / 3600 AS unusable_h,
                iif(unusable > usable, 'mostly unusable', '') AS note
                FROM chosen JOIN whole USING (stream, site), json_each(by_type) GROUP BY stream, site, key""",
        ),
        points(
            from_sql(
                timeseries,
                "Share of the time that was usably observed",
                "percentunit",
                f"SELECT {TIME}, {SERIES}, sum(observed_s) / {STEP} AS observed FROM {HOURS} GROUP BY 1, 2 ORDER BY 1",
            )
        ),
        occurrence_by("hour of local time", "printf('%02d h', local_hour)"),
        occurrence_by("month", "'month ' || substr(local_date, 6, 2)"),
        from_sql(
            table,
            "Latest events",
            "none",
            f"""SELECT id, site, kind, type, start_utc, minutes, score, review FROM event_list
                WHERE {CHOSEN} AND {IN_RANGE} ORDER BY start DESC LIMIT 200""",
        ),
        points(
            from_sql(
                timeseries,
                "Land cover: hectares of each class, by pass",
                "suffix: ha",
                f"""SELECT CAST(start AS INTEGER) AS time,
                    site || ' ' || class || ', orbit ' || relative_orbit AS series, hectares
                    FROM class_areas WHERE site IN (${{site:sqlstring}}) AND {IN_RANGE} ORDER BY 1""",
            )
        ),
    ]
    by_processing = [
        from_metrics(
            timeseries,
            "Detections an hour",
            "none",
            f"3600 * rate(echowatch_detections_total{{{SELECTED}}}[$__rate_interval])",
            "{{site}} {{kind}}",
        ),
        from_metrics(timeseries, "Open events", "none", f"echowatch_open_events{{{SELECTED}}}", "{{site}} {{kind}}"),
    ]
    forecasts = [
        points(
            from_sql(
                timeseries,
                "The chance of spread-F in each hour as last forecast, and what happened",
                "percentunit",
                f"""SELECT time, series, probability, climatology, outcome FROM (
                        SELECT start AS time, site AS series, probability, climatology, outcome, max(issued)
                        FROM forecast_list WHERE {CHOSEN} AND {IN_RANGE}
                        AND issued BETWEEN $__from / 1000 - 86400 AND $__to / 1000 GROUP BY start, site
                    ) ORDER BY 1""",
            )
        ),
        from_metrics(
            timeseries,
            "The greatest chance in the hours left of the night",
            "percentunit",
            f"echowatch_forecast_peak_probability{{{SELECTED}}}",
            "{{site}}",
        ).min(0),
        from_metrics(
            timeseries,
            "Brier skill over climatology in the last 90 days",
            "none",
            f"echowatch_forecast_skill{{{SELECTED}}}",
            "{{site}} {{lead}}",
        ),
    ]
    board = (
        dashboard.Dashboard("echowatch: detection rates")
        .uid("echowatch-rates")
        .time("now-7d", "now")
        .with_variable(variable("stream", "SELECT DISTINCT stream FROM site_totals"))
        .with_variable(variable("site", "SELECT DISTINCT site FROM site_totals WHERE stream IN (${stream:sqlstring})"))
    )
    rows = {"By time of observation, with reviews": panels, "By time of processing": by_processing}
    return filled(board, rows | {"The forecast": forecasts})


def operations():
    def rate(name: str) -> str:
        return f"rate(echowatch_{name}[$__rate_interval])"

    state = [
        (stat, "Working (1) or stalled (0)", "none", "echowatch_healthy", "{{stream}}"),
        (stat, "Back ends", "none", "count by (backend, runtime) (echowatch_engine_info)", "{{runtime}}"),
    ]
    feeds = [
        (
            "Age of the newest data",
            "s",
            "time() - (echowatch_newest_data_timestamp_seconds > 0)",
            "{{site}} {{stream}}",
        ),
        ("Failed polls an hour", "none", f"3600 * {rate('source_errors_total')}", "{{stream}} {{site}} {{source}}"),
        ("Inputs a minute", "none", f"60 * {rate('inputs_total')}", "{{stream}} {{state}}"),
        ("Files waiting", "none", "echowatch_queue_depth", "{{stream}}"),
    ]
    slowest = f"histogram_quantile(0.95, {rate('stage_seconds_bucket')})"
    load = [
        ("Time in a step, 95th percentile", "s", slowest, "{{stream}} {{stage}}"),
        ("Processor cores in use", "none", rate("process_cpu_seconds_total"), "echowatch"),
        ("Memory", "bytes", "echowatch_process_resident_memory_bytes", "resident"),
        ("Free disk", "bytes", "echowatch_disk_free_bytes", "home"),
        ("Alerts waiting for a webhook", "none", "sum(echowatch_alerts_waiting) or vector(0)", "waiting"),
    ]
    rows = {
        "Now": [from_metrics(*panel).text_mode("value_and_name").color_mode("none") for panel in state],
        "Feeds": [from_metrics(timeseries, *panel).min(0) for panel in feeds],
        "Load": [from_metrics(timeseries, *panel).min(0) for panel in load],
    }
    return filled(dashboard.Dashboard("echowatch: operations").uid("echowatch-operations").time("now-24h", "now"), rows)


def filled(board, rows: dict[str, list]):
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title))
        for panel in panels:
            board.with_panel(panel)
    built = board.tags(["echowatch"]).timezone("utc").refresh("1m").build()
    for number, panel in enumerate(built.panels, 1):
        panel.id_val = number
        panel.options = getattr(panel, "options", None) or {}
    return built


def dashboards() -> dict[str, str]:
    boards = (detection_rates(), operations())
    return {
        f"{board.uid}.json": json.dumps(board, cls=JSONEncoder, indent=1, sort_keys=True) + "\n" for board in boards
    }


if __name__ == "__main__":
    for name, text in dashboards().items():
        (Path(__file__).with_name("dashboards") / name).write_text(text)
