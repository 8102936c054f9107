"""Why observations could not be used, for `status` and the pages."""

from echowatch.catalog.connection import Connection
from echowatch.catalog.queries.event_list import Record

RECENT_DAYS = 30


def unusable_reasons(db: Connection) -> list[Record]:
    """Return the unusable hours for each reason in each site's last 30 days of data, with its passes if it has any."""
    query = f"""SELECT stream, site, key AS reason, round(sum(value) / 3600, 3) AS hours, sum(unusable_passes) AS passes
                FROM site_totals CROSS JOIN hours USING (stream, site), json_each(by_reason)
                WHERE hour > newest / 3600 - {24 * RECENT_DAYS} GROUP BY 1, 2, 3 ORDER BY 1, 2, 4 DESC"""
    return [dict(row) for row in db.execute(query)]
