"""Telling how far the work has come, and running its parts side by side."""

from collections.abc import Callable, Iterator, Sequence

type Progress = Callable[[float], None]
"""Hears what share of the work is done. It may raise, which abandons the work."""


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


def on_a_cluster() -> bool:
    from joblib.parallel import get_active_backend

    return not getattr(get_active_backend(prefer="threads")[0], "supports_sharedmem", False)


def _finish[Result](task: Callable[[Progress], Result], progress: Progress) -> Result:
    result = task(progress)
    progress(1)
    return result


def side_by_side[Result](tasks: Sequence[Callable[[Progress], Result]], progress: Progress) -> Iterator[Result]:
    """The tasks' results in order, from as many workers as `joblib.parallel_config` allows; by default one.

    On a cluster a task is pickled, and its progress is heard only when it ends.
    """
    from joblib import Parallel, delayed

    parts = shares(progress, [1] * len(tasks))
    heard = [silent] * len(tasks) if on_a_cluster() else parts
    # By default threads, since the kernels release the GIL and the log is large.
    results = Parallel(prefer="threads", return_as="generator", batch_size=1)(
        map(delayed(_finish), tasks, heard, strict=False)
    )
    for result, part in zip(results, parts, strict=True):
        part(1)
        yield result
