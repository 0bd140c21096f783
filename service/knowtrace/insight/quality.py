"""Live quality, as it has been tallied."""

import zlib
from collections.abc import Collection
from typing import Literal

import numpy as np

from knowtrace import replies
from knowtrace.errors import NotFoundError, shown
from knowtrace.insight.mastery import day_text
from knowtrace.store import Database, courses, quality, students, versions
from knowtrace_models.arrays import Floats
from knowtrace_models.insight.quality import BINS, Watch, scores_of


def packed(tally: Floats) -> bytes:
    return zlib.compress(tally.astype("<f4").tobytes(), 1)


def unpacked(stored: bytes) -> Floats:
    return np.frombuffer(zlib.decompress(stored), "<f4").reshape(-1, BINS).astype(np.float64)


def live_quality(
    database: Database,
    course_name: str,
    by: Literal["day", "version", "group"] = "day",
    days: int = 30,
    version: int | None = None,
    groups: Collection[str] | None = None,
) -> replies.Quality:
    """Over so many days up to the latest that has responses. By day or group, and without `version`, it is the quality
    of
    whatever served. Several `groups` make sense only by group, since they can overlap."""
    with database.read() as connection:
        course = courses.get(connection, course_name)
        if version and version > course.last_version:
            raise NotFoundError(f"Version {version} of {course_name!r} does not exist.")
        numbers = None if groups is None else students.find_groups(connection, course.id, groups)
        if groups and not numbers and by != "group":
            raise NotFoundError(f"{course_name!r} has no group {shown(min(groups))}.")
        last = quality.last_day(connection, course.id)
        wanted = numbers if by == "group" else numbers or [quality.EVERYONE]
        totals: dict[tuple[int, bool], Floats] = {}
        for cell, stored in quality.cells(connection, course.id, last - days + 1, last, version, wanted):
            if cell.served or version or by == "version":
                key = {"day": cell.day, "version": cell.version, "group": cell.student_group}[by]
                place = key, cell.served or by != "version"
                totals[place] = totals.get(place, 0) + unpacked(stored)
        names = students.group_names(connection, course.id, [key for key, _ in totals if by == "group"])
        drops = {row.version: Watch(*row.watch or ()).drop() for row in versions.newest_first(connection, course)}
    rows = []
    for (key, served), tally in sorted(totals.items(), key=lambda each: each[0]):
        row = replies.QualityRow(**scores_of(tally)._asdict())  # type: ignore[typeddict-item]
        if by == "version":
            row["version"], row["served"], row["drop"] = key, served, drops.get(key)
        elif by == "day":
            row["day"] = day_text(key)
        else:
            row["group"] = names[key]
        rows.append(row)
    waiting = course.stamp - course.scored_stamp if course.active_version else 0
    return replies.Quality(drop=drops.get(version or course.active_version or 0), waiting=waiting, rows=rows)
