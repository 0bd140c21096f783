"""pyBKT, as its wheel installs it: in pure Python. Each question stands for one skill."""

from typing import Any

import numpy as np
import pandas as pd
from pyBKT.models import Model

from benchmarks.peers.fitting import Job, Responses


def _frame(responses: Responses) -> Any:
    skills = [f"skill {question}" for question in responses["question"]]
    columns = {"user_id": responses["student"], "skill_name": skills, "correct": responses["correct"]}
    return pd.DataFrame(columns | {"order_id": np.arange(len(responses))})


def prepare(train: Responses, test: Responses, **settings: Any) -> Job:
    frame = _frame(train)

    def fit() -> Any:
        model = Model(seed=0, parallel=False, **settings)
        model.fit(data=frame)
        return model

    return Job(
        fit, lambda model: model.predict(data=_frame(test)).sort_values("order_id")["correct_predictions"].to_numpy()
    )
