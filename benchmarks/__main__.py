"""What `make bench` runs. docs/performance.md has the method and the latest figures."""

import argparse
import shutil

from benchmarks import fits, scale, serving, waiting

_PARTS = {"serving": serving.main, "waiting": waiting.main, "fits": fits.main, "growth": scale.growth}
_PARTS |= {"models": scale.models}

parser = argparse.ArgumentParser("make bench", description="Measure knowtrace beside its peers.")
parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(_PARTS)}. By default all.")
chosen = parser.parse_args().parts or list(_PARTS)
if unknown := set(chosen) - set(_PARTS):
    parser.error(f"There is no part {unknown.pop()}. Choose from {', '.join(_PARTS)}.")
if not (shutil.which("wrk") and shutil.which("taskset")):
    parser.error("It needs Linux and the load generator wrk. On Debian or Ubuntu: apt install wrk")
for part in chosen:
    _PARTS[part]()
