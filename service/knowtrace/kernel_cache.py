"""Where compiled kernels are kept when the install and the home folder are both read-only."""

from pathlib import Path

from numba.core.caching import UserWideCacheLocator

from knowtrace.settings import load_settings


class DataFolderLocator(UserWideCacheLocator):  # type: ignore[misc]
    """The last place that numba tries: `kernels` in the data folder. `cli.main` puts it on numba's list."""

    def get_cache_path(self) -> str:
        return str(Path(load_settings().folder(), "kernels", self.get_suitable_cache_subpath(self._py_file)))
