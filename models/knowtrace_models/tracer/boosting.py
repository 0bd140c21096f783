"""Growing the trees. LightGBM measured as accurate as scikit-learn's histogram boosting, and over twice as fast."""

from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from knowtrace_models.arrays import Mask
from knowtrace_models.progress import Progress, on_a_cluster
from knowtrace_models.protocol import Params
from knowtrace_models.trees import Trees

MOST_TREES = 400
_PATIENCE = 25
_SETTINGS = {
    "objective": "binary",
    "num_leaves": 31,
    "min_data_in_leaf": 100,
    "lambda_l2": 100,
    "feature_fraction": 0.3,
    "max_bin": 63,
    "bin_construct_sample_cnt": 30_000,
    "use_missing": False,
    "enable_bundle": False,
    "is_enable_sparse": False,
    "force_col_wise": True,
    "deterministic": True,
    "verbosity": -1,
}


class TracerParams(Params):
    trees: int | None = Field(default=None, ge=0, le=2000)
    """Left out, trees are added for as long as they help on responses that are kept back."""
    depth: int = Field(default=6, ge=1, le=8)
    """Of each tree at most. Serving takes as long as trees times depth."""
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    """Left out, it is from 0.04 for a small course to 0.12 for a large one."""


def unavailable() -> str | None:
    try:
        import_module("lightgbm")
    except OSError:
        return "LightGBM cannot load OpenMP. Install libgomp1 on Debian or Ubuntu, or libomp on macOS."
    return None


def grow(
    rows: NDArray[np.float32],
    correct: Any,
    base: int,
    kept_back: Mask,
    params: TracerParams,
    seed: int,
    progress: Progress,
) -> tuple[Trees, list[float]]:
    """Trees that correct the logit in the column `base`, and what the splits on each column gained."""
    import lightgbm
    from joblib import effective_n_jobs

    settings = _SETTINGS | {"max_depth": params.depth, "learning_rate": params.learning_rate, "seed": seed % 2**31}
    settings["num_threads"] = 1 if on_a_cluster() else effective_n_jobs(None)
    rounds = params.trees or MOST_TREES
    everything = lightgbm.Dataset(rows, correct, init_score=rows[:, base].copy(), params=settings)
    callbacks: list[Any] = [lambda now: progress(now.iteration / rounds)]
    training, validation = everything, []
    if kept_back.any():
        training, *validation = (everything.subset(np.flatnonzero(each).tolist()) for each in (~kept_back, kept_back))
        callbacks.append(lightgbm.early_stopping(_PATIENCE, verbose=False))
    booster = lightgbm.train(settings, training, rounds, validation, callbacks=callbacks)
    return Trees.from_booster(booster.dump_model()["tree_info"]), booster.feature_importance("gain").tolist()
