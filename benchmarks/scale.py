"""How costs grow with the course: 30 students, a million responses and ten million, each on a server of its own."""

from benchmarks import features
from benchmarks.courses import LARGE, MEDIUM, SMALL, Filled, filled
from benchmarks.servers import Server, knowtrace, peak_memory, scratch_folder
from benchmarks.tables import print_row, print_table
from benchmarks.timing import Load, duration, on_one_core, seconds

_ACTIVE_STUDENTS = 5000
_WHOLE = {  # how each figure is shown, and its target
    "Import": (duration, "12 times"),
    "Training `auto`": (duration, "12 times"),
    "Export as Parquet": (duration, "12 times"),
    "The trainer's memory in `auto`": ("{:,.0f} MB".format, "6 GB"),
    "The server's memory": ("{:,.0f} MB".format, "1 GB"),
    f"Single predictions a second, for {_ACTIVE_STUDENTS:,} students at work": ("{:,.0f}".format, "0.8 times"),
    "The same for any student at random, of whom the cache holds about 10,000": ("{:,.0f}".format, "0.8 times"),
}


def _whole_course(server: Server, course: Filled) -> list[float]:
    """The figures of _WHOLE."""

    def rate(among: int) -> float:
        singles = ({"pairs": [pair]} for pair in course.pairs(200_000, among))
        load = Load(server.folder / "load", f"{server.client.url}{course.path}/predictions", singles, 32, server.key)
        course.meet(min(among, MEDIUM.students))
        with on_one_core(server.process):
            return sorted(load.rate() for _ in range(3))[1]

    with peak_memory(server.process.children) as trainer, peak_memory(lambda: [server.process]) as serving:
        training = seconds(course.course.train)
        rates = [rate(_ACTIVE_STUDENTS), rate(course.size.students)]
        export = seconds(lambda: course.course.export("responses", server.folder / "responses.parquet"))
    return [course.import_s, training, export, trainer[0] / 2**20, serving[0] / 2**20, *rates]


def growth() -> None:
    whole, each = [], []
    for size in (SMALL, MEDIUM, LARGE):
        with scratch_folder() as folder, knowtrace(folder) as server:
            course = filled(server, size)
            whole.append(_whole_course(server, course))
            if size is not MEDIUM:
                times = dict(features.everything(server, course))
                each.append(times | {"Erase the course": seconds(course.course.erase)})
    print_table("Growth", ["", "1 million", "10 million", "Ratio", "Target"])
    for (name, (shown, target)), medium, large in zip(_WHOLE.items(), *whole[1:], strict=True):
        print_row(name, shown(medium), shown(large), f"{large / medium:.2f}", target)
    print_table("Features", ["", "30 students", "10 million responses"])
    for name in each[0]:
        print_row(name, *(duration(times[name]) for times in each))


def models() -> None:
    for size in (SMALL, LARGE):
        with scratch_folder() as folder, knowtrace(folder) as server:
            course = filled(server, size)
            print_table(f"Models, on {size.responses:,} responses", ["", "Training", "One pair", "1,000 pairs"])
            for model, times in features.models(course):
                print_row(f"`{model}`", *map(duration, times))
