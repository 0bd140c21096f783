"""Other projects to measure against. Each has a virtual environment of its own, as their requirements conflict."""

import subprocess
import venv
from pathlib import Path

_ENVIRONMENTS = Path(__file__).resolve().parents[2] / "build" / "peers"


def environment(name: str, *requirements: str) -> Path:
    """The `bin` folder of an environment with these requirements. It is made on first use, and anew if they change."""
    folder = _ENVIRONMENTS / name
    installed, wanted = folder / "installed.txt", "\n".join(requirements)
    if not installed.exists() or installed.read_text() != wanted:
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *requirements], check=True)
        installed.write_text(wanted)
    return folder / "bin"
