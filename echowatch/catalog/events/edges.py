"""SQL to test whether the start and the end of an event were seen. The event is a row called `own`."""

from echowatch.core.times import SLACK_S

# Observations this close to an event count as next to it.
ADJACENT_S = 60

# Whether the last observation before a time was usable, or labelled by a person, and meets a condition.
_SEEN = f"""coalesce((
    SELECT (usable OR hold_s AND EXISTS (
        SELECT 1 FROM standing_reviews WHERE stream = beside.stream AND site = beside.site AND end = start
        AND start BETWEEN beside.start - {SLACK_S} AND beside.start + {SLACK_S}
    )) AND ({{}}) FROM coverage AS beside
    WHERE stream = own.stream AND site = own.site AND start < {{}} ORDER BY start DESC
), 0)"""
# A change on the ground is seen to start between two passes, however far apart, and is never seen to end.
_IS_CHANGE = """instr(own.details, '"bbox"')"""
START_SEEN = _SEEN.format(f"start + seconds >= own.start - {ADJACENT_S} OR {_IS_CHANGE}", "own.start - 1")
END_SEEN = _SEEN.format(f"start + seconds > own.end + 1 AND NOT {_IS_CHANGE}", f"own.end + {ADJACENT_S}")
