"""What a student, or each student of a group, has mastered; and how steady a student is."""

import time
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from knowtrace import replies
from knowtrace.errors import NotFoundError, shown
from knowtrace.predict.context import Context
from knowtrace.predict.predictions import Predictions
from knowtrace.replies import Estimate, GroupMastery, Mastery, rfc3339
from knowtrace.store import catalogue, students
from knowtrace_models.arrays import Floats, Ints, look_up, sums
from knowtrace_models.insight.consistency import days_of
from knowtrace_models.insight.gauge import COVERAGE, Interval
from knowtrace_models.log import Log

_MOST_POINTS = 50
_MOST_COLUMNS = 100
_NO_SKILL = 2**30


def _estimates(interval: Interval) -> list[Estimate]:
    return [Estimate(value=value, low=low, high=high) for value, low, high in np.round(interval, 4).T.tolist()]


def _table(context: Context, log: Log, count: int, skills: Ints, at: float) -> tuple[list[Estimate], list[Estimate]]:
    """Each student's ability, and their mastery of each skill, row by row."""
    student, skill = np.repeat(np.arange(count), len(skills) + 1), np.tile(np.append(_NO_SKILL, skills), count)
    gauge, before = context.gauge(), log["student"].searchsorted(student, "right")
    beliefs = gauge.on_skills(log, student, skill, np.full(len(skill), at), before, context.catalogue)
    mastery, own = context.scale(gauge).mastery(beliefs, skill), skill == _NO_SKILL
    ability = Interval.around(beliefs.ability[own], beliefs.ability_variance[own])
    return _estimates(ability), _estimates(Interval(*(each[~own] for each in mastery)))


def _moment(seconds: float) -> str | None:
    return rfc3339(seconds) if np.isfinite(seconds) else None


def student_mastery(
    predictions: Predictions,
    course_name: str,
    student_id: str,
    skill_id: str | None,
    at: float | None,
    *,
    history: bool,
) -> Mastery:
    """Of the skills that the student has practised, the weakest first, or of the one that is named."""
    with predictions.context(course_name) as context:
        log = context.history(student_id, at)
        rows, tags = context.catalogue.skills.pairs(log["question"])
        found = (
            context.skills([skill_id])
            if skill_id
            else catalogue.skills_by_number(context.connection, context.course.id, np.unique(tags).tolist())
        )
        skills = np.array([each.number for each in found], np.int64)
        (ability,), estimates = _table(context, log, 1, skills, time.time() if at is None else at)
        practice = [rows[tags == skill] for skill in skills]
        on_offer = look_up(context.scale(context.gauge()).questions, skills, 0)
        listed = [
            replies.SkillMastery(
                skill_id=skill.name,
                title=skill.title,
                mastery=estimate,
                questions=int(offered),
                responses=len(own),
                correct_responses=int(log["correct"][own].sum()),
                last_answered_at=_moment(np.fmax.reduce(log["time"][own], initial=-np.inf)),
            )
            for skill, estimate, own, offered in zip(found, estimates, practice, on_offer, strict=True)
        ]
        if history:
            for each, points in zip(listed, _courses(context, log, skills, practice), strict=True):
                each["history"] = points
    listed.sort(key=lambda each: each["mastery"]["value"])
    return Mastery(
        model=context.model_name,
        student_id=student_id,
        coverage=COVERAGE,
        responses=len(log),
        ability=ability,
        skills=listed,
    )


def _courses(context: Context, log: Log, skills: Ints, practice: list[Ints]) -> list[list[replies.MasteryPoint]]:
    """Each skill's mastery just after its responses, or after some that are spread evenly over them."""
    turns = [
        np.unique(np.linspace(0, len(own) - 1, min(len(own), _MOST_POINTS)).round().astype(np.int64))
        for own in practice
    ]
    rows = np.concatenate([np.zeros(0, np.int64), *(own[some] for own, some in zip(practice, turns, strict=True))])
    skill, gauge = np.repeat(skills, list(map(len, turns))), context.gauge()
    beliefs = gauge.on_skills(log, 0 * rows, skill, log["time"][rows], rows + 1, context.catalogue)
    points = zip(
        _estimates(context.scale(gauge).mastery(beliefs, skill)), map(_moment, log["time"][rows].tolist()), strict=True
    )
    return [
        [
            replies.MasteryPoint(**estimate, responses=turn + 1, at=at)
            for turn, (estimate, at) in zip(some.tolist(), points, strict=False)
        ]
        for some in turns
    ]


def group_mastery(predictions: Predictions, course_name: str, group: str, cursor: str, limit: int) -> GroupMastery:
    """A page of the group's students, by the skills that they have practised most."""
    with predictions.context(course_name) as context:
        connection, course = context.connection, context.course
        if not (number := students.find_groups(connection, course.id, [group])):
            raise NotFoundError(
                f"{course_name!r} has no group {shown(group)}. GET /v1/courses/{course_name}/groups lists them."
            )
        members = [row.name for row in students.page(connection, course.id, cursor, limit + 1, groups=number)]
        log = context.histories(dict.fromkeys(members[:limit], 0)).log
        rows, tags = context.catalogue.skills.pairs(log["question"])
        practised = sums(tags, None, 0)
        most = np.argsort(-practised, kind="stable")[: min(np.count_nonzero(practised), _MOST_COLUMNS)]
        found = catalogue.skills_by_number(connection, course.id, np.sort(most).tolist())
        skills, count = np.array([each.number for each in found], np.int64), len(members[:limit])
        abilities, cells = _table(context, log, count, skills, time.time())
    evidence: Floats = sums(log["student"][rows] * len(practised) + tags, None, count * len(practised))
    counts = evidence.reshape(count, len(practised))[:, skills].astype(np.int64).tolist()
    listed = [
        replies.StudentMastery(
            student_id=name,
            responses=int(responses),
            ability=ability,
            skills=[replies.Cell(**cells[place * len(skills) + at], responses=n) for at, n in enumerate(counts[place])],
        )
        for place, (name, ability, responses) in enumerate(
            zip(members, abilities, sums(log["student"], None, count), strict=False)
        )
    ]
    return GroupMastery(
        model=context.model_name,
        group=group,
        coverage=COVERAGE,
        skills=[replies.Skill(skill_id=each.name, title=each.title, questions=each.questions) for each in found],
        students=listed,
        next=members[limit] if len(members) > limit else None,
    )


def consistency(
    predictions: Predictions, course_name: str, student_id: str, timezone: str | None
) -> replies.Consistency:
    offset = datetime.now(ZoneInfo(timezone) if timezone else UTC).utcoffset() or timedelta()
    with predictions.context(course_name) as context:
        *columns, swing = days_of(
            context.gauge(), context.history(student_id, None), context.catalogue, offset.total_seconds()
        )
    days = [
        replies.StudentDay(
            day=day_text(int(day)), responses=int(count), correct=right / count, expected=expected / count
        )
        for day, count, right, expected in np.array(columns).T.tolist()
    ]
    return replies.Consistency(student_id=student_id, swing=swing, days=days)


def day_text(day: int) -> str:
    return (date(1970, 1, 1) + timedelta(day)).isoformat()
