"""Under which of a student's ids their groups were given.

Groups decide which teacher sees a student. So when a merge is undone, each side must get back just the groups that were
given under its own ids, before the merge or since. A student's groups are what their claims come to, taken in order.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from knowtrace.store import Connection, students
from knowtrace.store.courses import CourseRow


class Claim(NamedTuple):
    alias: int | None
    """The alias's number, or None for the main id."""
    groups: list[int]
    replaces: bool
    """A roster replaces a student's groups, and a merge adds to them."""


def load(connection: Connection, course: CourseRow, names: Iterable[str]) -> dict[str, list[Claim]]:
    """The claims of those students who are known."""
    return {
        name: [Claim(*each) for each in stored] if stored else [Claim(None, groups, False)]
        for name, (groups, stored) in students.groups_and_claims(connection, course.id, names).items()
    }


def save(connection: Connection, course: CourseRow, keys: dict[str, int], claims: dict[str, list[Claim]]) -> None:
    """Store some students' claims, and the groups that those come to. A main id's alone need not be kept."""
    groups = {name: groups_of(own) for name, own in claims.items()}
    kept = {name: list(map(list, own)) for name, own in claims.items() if _involve_an_alias(own)}
    students.set_groups(connection, course.id, keys, groups, kept)


def _involve_an_alias(claims: Iterable[Claim]) -> bool:
    return any(claim.alias for claim in claims)


def differ(new: Sequence[Claim], stored: Sequence[Claim]) -> bool:
    """Whether saving the new claims would change anything."""
    return new != stored if _involve_an_alias(new) else groups_of(new) != groups_of(stored)


def groups_of(claims: Iterable[Claim]) -> list[int]:
    groups: set[int] = set()
    for claim in claims:
        groups = {*claim.groups} if claim.replaces else groups.union(claim.groups)
    return sorted(groups)


def given_under(claims: Iterable[Claim], alias: int | None) -> list[int] | None:
    own = [claim for claim in claims if claim.alias == alias]
    return groups_of(own) if own else None


def with_roster(claims: Sequence[Claim], alias: int | None, groups: list[int]) -> list[Claim]:
    return [*_without(claims, alias), Claim(alias, groups, True)]


def with_former(claims: Sequence[Claim], alias: int | None, groups: list[int] | None) -> list[Claim]:
    """Take back a roster. What the id had before is older than every other claim."""
    former = [] if groups is None else [Claim(alias, groups, False)]
    return [*former, *_without(claims, alias)]


def _without(claims: Sequence[Claim], alias: int | None) -> list[Claim]:
    return [claim for claim in claims if claim.alias != alias]


def as_alias(claims: Sequence[Claim], alias: int, carried: Collection[int]) -> list[Claim]:
    """A student's claims as a merge adds them to another's. `carried` are the aliases that they bring along."""
    present = groups_of(claims)
    return [
        Claim(each.alias if each.alias in carried else alias, [g for g in each.groups if g in present], False)
        for each in claims
    ]


def parted(claims: Sequence[Claim], alias: int, family: Collection[int]) -> tuple[list[Claim], list[Claim]]:
    """The claims that stay with the main id, and those that leave with an alias and its `family` of aliases."""
    staying = [claim for claim in claims if claim.alias not in family]
    leaving = [
        claim._replace(alias=None) if claim.alias == alias else claim for claim in claims if claim.alias in family
    ]
    return staying, leaving
