"""Other projects to measure against. Each has a virtual environment of its own, as their requirements conflict."""

import shutil
import subprocess
import sys
from pathlib import Path

_ENVIRONMENTS = Path(__file__).resolve().parents[2] / "build" / "peers"
_PYTHON = "python3.11"  # MLServer and pyBKT's NumPy have no builds for the project's own


def environment(name: str, *requirements: str) -> Path:
    """The `bin` folder of an environment with these requirements. It is made on first use, and anew if they change."""
    folder = _ENVIRONMENTS / name
    installed, wanted = folder / "installed.txt", "\n".join(requirements)
    if not installed.exists() or installed.read_text() != wanted:
        if not shutil.which(_PYTHON):
            sys.exit(f"The benchmarks' peers need {_PYTHON} on the PATH.")
        subprocess.run([_PYTHON, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *requirements], check=True)
        installed.write_text(wanted)
    return folder / "bin"
