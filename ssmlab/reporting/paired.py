"""The difference between two rows, paired over the test images, with its confidence interval."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ssmlab.reporting.results import Comparison, Row

CONFIDENCE = 0.95


class Difference(NamedTuple):
    mean: float
    low: float
    high: float
    images: int


def paired_interval(differences: np.ndarray) -> Difference:
    """Student's interval for the mean.

    >>> [round(value, 2) for value in paired_interval(np.array([1.0, 2.0, 3.0]))]
    [2.0, -0.48, 4.48, 3]
    """
    mean, count = float(differences.mean()), len(differences)
    reach = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * differences.std(ddof=1) / count**0.5)
    return Difference(mean, mean - reach, mean + reach, count)


def difference(row: Row, baseline: Row, key: str) -> Difference | None:
    """Each image's score is first averaged over a row's seeds. It takes two images that both rows scored."""
    ours, theirs = row.per_image(key), baseline.per_image(key)
    shared = np.array([ours[image] - theirs[image] for image in ours if image in theirs])
    return paired_interval(shared) if len(shared) > 1 else None


def all_differences(comparison: Comparison) -> Iterator[dict[str, Any]]:
    """Of every two rows, in each score that the table shows."""
    for (baseline, row), key in itertools.product(itertools.combinations(comparison.rows, 2), comparison.keys):
        if comparison.split == "test" and (found := difference(row, baseline, key)):
            names = {"data": row.record.data, "run": row.label, "baseline": baseline.label, "score": key}
            yield names | found._asdict()
