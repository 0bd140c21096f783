"""Fills a folder with two models for MLServer: 300 trees each, by scikit-learn and by LightGBM."""

import json
import sys
from pathlib import Path

import joblib
import lightgbm
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier


def main(folder: Path, features: int) -> None:
    random = np.random.default_rng(0)
    rows = random.normal(size=(20_000, features))
    correct = rows @ random.normal(size=features) / 5 + random.logistic(size=len(rows)) > 0
    for name, runtime, file in (
        ("scikit-learn", "mlserver_sklearn.SKLearnModel", "model.joblib"),
        ("LightGBM", "mlserver_lightgbm.LightGBMModel", "model.bst"),
    ):
        (folder / name).mkdir(parents=True)
        settings = {"name": name, "implementation": runtime, "parameters": {"uri": file}}
        (folder / name / "model-settings.json").write_text(json.dumps(settings))
    trees = HistGradientBoostingClassifier(max_iter=300, max_depth=6, early_stopping=False).fit(rows, correct)
    joblib.dump(trees, folder / "scikit-learn" / "model.joblib")
    booster = lightgbm.train(
        {"objective": "binary", "max_depth": 6, "verbosity": -1}, lightgbm.Dataset(rows, correct), 300
    )
    booster.save_model(folder / "LightGBM" / "model.bst")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
