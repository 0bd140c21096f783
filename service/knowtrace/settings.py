"""Settings, read from the environment. docs/settings.md describes each."""

import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from knowtrace.errors import SetupError
from knowtrace.local import ADMIN_KEY_FILE, DEFAULT_DATA_DIR


def _usable_memory_mb() -> int:
    """Three quarters of the machine's memory, or of the container's: servers and the database need some too."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):  # of control groups, versions 2 and 1
        with suppress(OSError, ValueError):  # without a limit, the file says "max"
            memory = min(memory, int(Path("/sys/fs/cgroup", limit).read_text()))
    return memory * 3 // 4 // 2**20


def _origins(text: str | list[str]) -> list[str]:
    origins = [each.rstrip("/").lower() for each in re.findall(r"[^\s,]+", text)] if isinstance(text, str) else text
    if not all(re.fullmatch(r"https?://[^/*]+", origin) for origin in origins):
        raise ValueError("write origins as https://lms.example.org, with commas between them")
    return origins


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="KNOWTRACE_", env_ignore_empty=True, frozen=True)

    data_dir: Path = DEFAULT_DATA_DIR
    database_url: SecretStr | None = None
    admin_key: SecretStr | None = None
    auto_train: bool = True
    cors_origins: Annotated[list[str], NoDecode, BeforeValidator(_origins)] = []
    dask_scheduler: str | None = None
    cache_mb: int = Field(default=256, ge=1)
    lease_s: float = Field(default=15, ge=1)
    trainer_threads: int | None = Field(default=None, ge=1)
    trainer_memory_mb: int = Field(default_factory=_usable_memory_mb, ge=1)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"

    def training_threads(self) -> int:
        """By default all the cores but one, within a container's CPU quota."""
        from joblib import cpu_count  # it loads NumPy, which a trainer must not do before it has capped its threads

        return self.trainer_threads or max(1, int(cpu_count()) - 1)

    def folder(self) -> Path:
        """The data folder, made if it is missing. Only its owner can enter a new one."""
        try:
            self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"Cannot use {self.data_dir}: {error.strerror}. Set KNOWTRACE_DATA_DIR.") from None
        return self.data_dir

    def database(self) -> str:
        return self.database_url.get_secret_value() if self.database_url else f"sqlite:///{self.folder()}/knowtrace.db"

    def startup_key(self) -> str:
        """The admin key from the environment or else from the data folder, where the first start puts one."""
        if self.admin_key:
            key, source = self.admin_key.get_secret_value().strip(), "KNOWTRACE_ADMIN_KEY"
        else:
            path = self.folder() / ADMIN_KEY_FILE
            if not path.exists():
                # A link appears whole and only once, so processes that start together agree on the key.
                with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
                    print(new_key(), file=draft, flush=True)
                    os.fsync(draft.fileno())
                    os.link(draft.name, path)
            key, source = path.read_text().strip(), str(path)
        if not re.fullmatch(r"[!-~]+", key):
            raise SetupError(f"The key in {source} must be printable ASCII without spaces. Remove it to get a new one.")
        return key


def new_key() -> str:
    return f"kt_{secrets.token_urlsafe(32)}"


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        faults = [f"KNOWTRACE_{str(f['loc'][0]).upper()} is {f['input']!r}: {f['msg']}." for f in error.errors()]
        raise SetupError(" ".join(faults)) from None
