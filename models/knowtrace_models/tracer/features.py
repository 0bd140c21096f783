"""The tracer's features: everything that is known just before a step, under a name each."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.ability.filter import BELIEF, EXPECTED, STANDING
from knowtrace_models.ability.fitting import fit_filter, folds_of, sample_of
from knowtrace_models.ability.reading import HEAD_SIZE, READING, Reader, Reading
from knowtrace_models.ability.tallies import TALLY, TALLY_WIDTH, tally
from knowtrace_models.arrays import Floats, Ints, Mask, sigmoid, sums
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import Log
from knowtrace_models.progress import Progress, part_of, side_by_side
from knowtrace_models.protocol import Fitting, States, joint_size, shares_of
from knowtrace_models.replay import batches
from knowtrace_models.slots import Slots, each_its_own
from knowtrace_models.storage import storable
from knowtrace_models.tracer.contexts import CONTEXT_SIZE, KEYS, contexts_of, topics_of
from knowtrace_models.tracer.effects import EFFECTS, Effects, Evidence

_PROFILE = ("question_responses", "own_easiness", "usual_ability", "usual_responses")
FEATURES = (
    *READING,
    *(f"{table}_{name}" for table in ("skill", "path", "topic", "question") for name in TALLY),
    "topic_run_length",
    *EFFECTS,
    *_PROFILE,
    "ability_over_usual",
    "responses_over_usual",
    "expected_in_context",
)
_ABILITY = BELIEF.index("ability")
_PRIOR_RESPONSES = 2
_MOST_QUESTIONS = 20_000


class _Trace(NamedTuple):
    reading: Reading
    columns: list[NDArray[np.floating]]
    keys: Ints
    strengths: NDArray[np.float32]

    @property
    def own_profile(self) -> Floats:
        return np.column_stack([self.reading.beliefs[:, _ABILITY], np.log1p(self.reading.pace["responses"])])


@storable("tracer_features")
@dataclass(frozen=True)
class Features:
    reader: Reader
    tables: tuple[Slots, ...]
    """For skills, path nodes, topics and questions."""
    effects: Effects
    profiles: NDArray[np.float32]
    """The columns of _PROFILE by question, and a last row for a new one."""

    def state_size(self, capacity: Ints) -> Ints:
        return CONTEXT_SIZE + joint_size((self.reader, *self.tables), capacity)

    def of(self, states: States, steps: Log, catalogue: Catalogue) -> NDArray[np.float32]:
        trace = self._trace(states, steps, catalogue)
        effects = self.effects.of(trace.keys, trace.strengths)
        profiles = self.profiles[np.minimum(steps["question"], len(self.profiles) - 1)]
        in_context = trace.reading.beliefs[:, EXPECTED] + effects[:, EFFECTS.index("all_contexts")]
        columns = [*trace.columns, effects, profiles, trace.own_profile - profiles[:, 2:], in_context[:, None]]
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def advance(self, states: States, responses: Log, catalogue: Catalogue) -> None:
        """As `of` does, where nothing is asked."""
        self._trace(states, responses, catalogue)

    def _trace(self, states: States, steps: Log, catalogue: Catalogue) -> _Trace:
        states.fetch(CONTEXT_SIZE + HEAD_SIZE)
        own, *shares = shares_of((self.reader, *self.tables), states.after(CONTEXT_SIZE))
        reading, questions = self.reader.read(own, steps, catalogue), steps["question"].copy()
        topics = topics_of(questions, catalogue)
        tags = (
            (catalogue.skills, questions),
            (catalogue.path, questions),
            each_its_own(topics),
            each_its_own(questions),
        )
        tallies = [
            tally(share, steps, reading.pace, reading.chance, table.find(share, steps, *each))
            for table, share, each in zip(self.tables, shares, tags, strict=True)
        ]
        standing = reading.beliefs[:, STANDING].copy()
        keys, strengths, runs = contexts_of(states, steps, reading.pace, topics, reading.chance, standing, *tallies[2:])
        return _Trace(reading, [*reading.columns, *tallies, runs[:, None]], keys, strengths)


def blank_features(reader: Reader, catalogue: Catalogue, topics: int) -> Features:
    tables = (
        Slots.for_tags(catalogue.skills, TALLY_WIDTH),
        Slots.for_tags(catalogue.path, TALLY_WIDTH),
        Slots(TALLY_WIDTH, 1, 2 * topics + 32),
        Slots(TALLY_WIDTH, 1, _MOST_QUESTIONS),
    )
    effects = Effects(np.zeros(1, np.int64), np.zeros((1, 3), np.float32))
    return Features(reader, tables, effects, np.zeros((1, len(_PROFILE)), np.float32))


def fit_features(fitting: Fitting) -> tuple[Features, Log, NDArray[np.float32]]:
    """Also some responses to learn from, with their features out of fold."""
    whole, catalogue, random = fitting.log, fitting.catalogue, fitting.random
    fitted = fit_filter(fitting.part(0, 0.25))
    (sample, log), size = sample_of(whole, random), int(whole["question"].max()) + 1
    topics = len(np.unique(topics_of(np.arange(size, dtype=np.int32), catalogue)))
    blank = blank_features(Reader(fitted.filter, fitted.easiness), catalogue, topics)

    keys, strengths = np.empty((len(log), KEYS), np.int64), np.empty((len(log), KEYS), np.float32)
    own, correct = np.empty((len(log), 2)), log["correct"].astype(np.float64)
    for rows, states, steps in batches(blank, log):
        trace = blank._trace(states, steps, catalogue)
        keys[rows], strengths[rows], own[rows] = trace.keys, trace.strengths, trace.own_profile
    evidence, usual = Evidence(keys, strengths), own.mean(axis=0)
    del keys, strengths

    def learned_from(known: Mask) -> Features:
        (easiness, logits), rows = fitted.refit(known), known[sample]
        questions, profiles = np.arange(size), np.zeros((size + 1, len(_PROFILE)), np.float32)
        profiles[:, 0] = np.log1p(sums(whole["question"], known, size + 1))
        profiles[:-1, 1] = easiness.of(questions, catalogue) - easiness.placed(questions, catalogue)
        count = sums(log["question"], rows, size + 1) + _PRIOR_RESPONSES
        for column, mean in enumerate(usual):
            profiles[:, 2 + column] = mean + sums(log["question"], rows * (own[:, column] - mean), size + 1) / count
        effects = evidence.effects(rows, correct, sigmoid(logits[sample]))
        return Features(Reader(fitted.filter, easiness), blank.tables, effects, profiles)

    def describe(fold: Mask, _: Progress) -> NDArray[np.float32]:
        without = learned_from(~fold)
        parts = (without.of(states, steps, catalogue) for _, states, steps in batches(without, log[fold[sample]]))
        return np.concatenate([np.zeros((0, len(FEATURES)), np.float32), *parts])

    features, folds = np.empty((len(log), len(FEATURES)), np.float32), folds_of(whole, random)
    described = side_by_side([partial(describe, fold) for fold in folds], part_of(fitting.progress, 0.4, 1))
    for some, fold in zip(described, folds, strict=True):
        features[fold[sample]] = some
    return learned_from(np.ones(len(whole), np.bool_)), log, features
