"""Settings that were measured, and so scatter too widely to show in any one column."""

from dataclasses import dataclass

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial import KDTree

from uqmethods.core.arrays import Floats, Indices
from uqmethods.core.state import State, same_shape

MOST_COLUMNS, MOST_ROWS = 8, 600
LEAST_CLUSTERS, LEAST_SIZE = 4, 4
# With the right number of clusters, halving it costs this many times what doubling it gains.
LEAST_ELBOW = 4.0
# A query belongs to a cluster if it lies nearer to its centre than this share of the rows do.
CORE_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class Clusters(State):
    """Clumps of rows in some columns. The centres and the radius are in spans of those columns."""

    columns: Indices
    spans: Floats
    centres: Floats
    radius: float

    def is_consistent(self) -> bool:
        return same_shape(self.columns, self.spans, self.centres[0])

    def labels(self, values: Floats) -> Indices:
        """Each row's cluster, or -1."""
        distances, nearest = KDTree(self.centres).query(values[:, self.columns] / self.spans)
        return np.where(distances <= self.radius, nearest, -1)


def find_clusters(values: Floats, columns: list[int]) -> Clusters | None:
    """The clearest clumps in all these columns, or in all but one, which may be swept."""
    if not 0 < len(columns) <= MOST_COLUMNS or len(values) < LEAST_CLUSTERS * LEAST_SIZE:
        return None
    sample = values[np.random.default_rng(0).permutation(len(values))[:MOST_ROWS]]
    subsets = [columns, *([i for i in columns if i != swept] for swept in columns)]
    found = [_clusters(values, sample, subset) for subset in subsets if subset]
    elbow, best = max(found, key=lambda pair: pair[0])
    return best if elbow > LEAST_ELBOW else None


def _clusters(values: Floats, sample: Floats, columns: list[int]) -> tuple[float, Clusters | None]:
    spans = np.ptp(values[:, columns], axis=0)
    points = sample[:, columns] / spans
    tree = hierarchy.ward(points)
    # Entry k is the sum of squares within k clusters.
    within = np.r_[np.nan, np.cumsum(tree[:, 2] ** 2)[::-1]] + np.finfo(float).eps
    counts = np.arange(LEAST_CLUSTERS, len(points) // LEAST_SIZE + 1)
    elbows = within[counts // 2] * within[2 * counts] / within[counts] ** 2
    labels = hierarchy.fcluster(tree, counts[elbows.argmax()], "maxclust") - 1
    sizes = np.bincount(labels)
    if np.median(sizes) < LEAST_SIZE or sizes.max() > len(points) / 2:
        return 0, None  # A long tail also falls into clusters, but of most rows or of single ones.
    centres = np.array([points[labels == label].mean(axis=0) for label in range(len(sizes))])
    distances, nearest = KDTree(centres).query(points)
    centres = centres[np.unique(nearest)]
    centres, radius = centres[centres[:, 0].argsort()], np.quantile(distances, CORE_SHARE)
    return float(elbows.max()), Clusters(np.array(columns, np.intp), spans, centres, float(radius))
