"""A model per cluster of similar students: a member that `ensemble` can add.

k-means groups the students by how they differ from the questions' means, and `bias` is fitted to each cluster. No
student is stored with a cluster. Each cluster's model is weighted by how well it has foretold the student's responses.
"""

from dataclasses import dataclass

import numpy as np

from knowtrace_models.arrays import Floats, Ints, bounded_logit, running_totals, sigmoid, sums
from knowtrace_models.bias import BIAS, BiasParams
from knowtrace_models.blends.members import cost_of_members, fit_members
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.history import response_matrix
from knowtrace_models.log import ASKED, Log, make_asks
from knowtrace_models.protocol import Fitting, Kind, Learner, Params, Predictor, Recipe, States, joint_size, run_each
from knowtrace_models.storage import storable
from knowtrace_models.svd import SvdParams, fit_projection

_MEMBER = Recipe(BIAS, BiasParams())


class ClustersParams(Params):
    clusters: int


@storable("cluster_mixture")
@dataclass(frozen=True)
class Mixture:
    """A state is the log likelihood of the student's responses under each member, and then the members' states."""

    members: tuple[Predictor, ...]
    log_shares: Floats

    def state_size(self, capacity: Ints) -> Ints:
        return len(self.members) + joint_size(self.members, capacity)

    def run(self, states: States, steps: Log, catalogue: Catalogue) -> Floats:
        student, answered = steps["student"], np.flatnonzero(steps["correct"] != ASKED)
        asks = make_asks(student[answered], steps["question"][answered], steps["time"][answered])
        doubled = np.insert(steps, answered, asks)
        inner = states._replace(start=states.start + len(self.members))
        beliefs, chances = [], []
        for place, logits in enumerate(run_each(self.members, inner, doubled, catalogue)):
            logits, fits = logits[doubled["correct"] == ASKED], np.zeros(len(steps))
            fits[answered] = -np.logaddexp(0, logits[answered] * (1 - 2 * steps["correct"][answered]))
            slots = states.start[student] + place
            beliefs.append(self.log_shares[place] + states.values[slots] + running_totals(student, fits))
            states.values[states.start + place] += sums(student, fits, len(states.start))
            chances.append(sigmoid(logits))
        weights = np.exp(beliefs - np.max(beliefs, axis=0))
        return bounded_logit((weights * chances).sum(axis=0) / weights.sum(axis=0), 1e-12)


def fit(fitting: Fitting, params: ClustersParams) -> Mixture:
    from sklearn.cluster import KMeans

    projection = fit_projection(fitting.part(0, 0.2), SvdParams(k=params.clusters))
    matrix = response_matrix(fitting.log)
    matrix.data -= projection.means[matrix.indices]
    # Divided by their number, so that students with more responses do not just lie farther out.
    profiles = np.round((matrix @ projection.directions) / (np.diff(matrix.indptr)[:, None] + 5), 9)
    count = min(params.clusters, len(np.unique(profiles, axis=0)))
    cluster = KMeans(count, n_init=3, random_state=fitting.seed).fit_predict(profiles)
    labels, sizes = np.unique(cluster, return_counts=True)
    samples = [np.flatnonzero(cluster[fitting.log["student"]] == label) for label in labels]
    return Mixture(fit_members(fitting.part(0.2, 1), [_MEMBER] * len(labels), samples), np.log(sizes / sizes.sum()))


CLUSTERS = Kind(
    "clusters",
    "A model per cluster of similar students.",
    ClustersParams,
    Learner(fit, lambda params, shape: cost_of_members([_MEMBER] * (5 + params.clusters), shape)),
)
