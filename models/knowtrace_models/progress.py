"""Telling how far the work has come, and running its parts side by side."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

Progress: TypeAlias = Callable[[float], None]
"""Hears what share of the work is done. It may raise, which abandons the work."""

_Result = TypeVar("_Result")


def silent(share: float) -> None:
    pass


def part_of(progress: Progress, start: float, stop: float) -> Progress:
    return lambda share: progress(start + (stop - start) * share)


def shares(progress: Progress, weights: Sequence[float]) -> list[Progress]:
    """A callback for each of several parts, which may run in any order or at once."""
    done, total = [0.0] * len(weights), sum(weights) or 1.0

    def of(part: int) -> Progress:
        def hear(share: float) -> None:
            done[part] = max(done[part], share * weights[part])
            progress(min(1.0, sum(done) / total))

        return hear

    return [of(part) for part in range(len(weights))]


def side_by_side(tasks: Sequence[Callable[[Progress], _Result]], progress: Progress) -> Iterator[_Result]:
    """The tasks' results in order, from as many workers as `joblib.parallel_config` allows; by default one."""
    from joblib import Parallel, delayed

    def finish(task: Callable[[Progress], _Result], part: Progress) -> _Result:
        result = task(part)
        part(1)
        return result

    parts = shares(progress, [1] * len(tasks))
    # Threads, since the kernels release the GIL and the log is large.
    yield from Parallel(prefer="threads", return_as="generator")(map(delayed(finish), tasks, parts))
