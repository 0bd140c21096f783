"""knowtrace's models: arrays in, arrays out. See docs/architecture.md for a walk through them."""

from knowtrace_models.catalogue import Catalogue, make_catalogue
from knowtrace_models.evaluation import predict_held_out, score
from knowtrace_models.log import make_log
from knowtrace_models.protocol import ModelError
from knowtrace_models.registry import KINDS, recipe
from knowtrace_models.replay import hold_out
from knowtrace_models.simulator import simulate
from knowtrace_models.trained import TrainedModel
from knowtrace_models.training import compare, train

__all__ = [
    "KINDS",
    "Catalogue",
    "ModelError",
    "TrainedModel",
    "compare",
    "hold_out",
    "make_catalogue",
    "make_log",
    "predict_held_out",
    "recipe",
    "score",
    "simulate",
    "train",
]
