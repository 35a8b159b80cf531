"""The confusion matrix of two label images, and measures of their agreement."""

import numpy as np

Dice = dict[int, float | None]  # By label.
# Two programs' labels of one real scan score 0.5 to 0.85. Two heads score up to 0.25, or 0.43 if
# they are in one pose and of one size.
MIN_ASSOCIATION = 0.45


def count_label_pairs(rows: np.ndarray, columns: np.ndarray, size: int) -> np.ndarray:
    """(size, size): voxel counts by pair of labels, excluding voxels that are 0 in both."""
    rows, columns = rows.ravel("F"), columns.ravel("F")  # A result's order, so there is no copy.
    # Most voxels are equal, and counting those needs no indexing.
    unequal = np.flatnonzero(rows != columns)
    pairs = rows[unequal].astype(np.intp) * size + columns[unequal]
    confusion = np.bincount(pairs, minlength=size**2).reshape(size, size)
    for label in range(1, size):
        confusion[label, label] = np.count_nonzero(rows == label) - confusion[label].sum()
    return confusion


def relabel_rows(confusion: np.ndarray, mapping: dict[int, int]) -> np.ndarray:
    """The matrix after `mapping` is applied to the labels of its rows, with no new count."""
    size = max(len(confusion), max(mapping.values()) + 1)
    relabeled = np.zeros((size, size), confusion.dtype)
    relabeled[[0, *mapping.values()], : len(confusion)] = confusion[[0, *mapping]]
    return relabeled


def measure_agreement(confusion: np.ndarray) -> tuple[float, Dice]:
    """The percentage of voxels with equal labels, and the Dice coefficient by label."""
    sizes = confusion.sum(axis=0) + confusion.sum(axis=1)
    dice = {k: float(2 * confusion[k, k] / n) if n else None for k, n in enumerate(sizes) if k}
    return float(100 * np.trace(confusion) / confusion.sum()), dice


def is_associated(confusion: np.ndarray) -> bool:
    """Whether one image's labels predict the other's, by Goodman and Kruskal's lambda.

    Unlike the agreement, it stays high if one image subdivides the other's classes.
    """
    for counts in (confusion[1:, 1:], confusion[1:, 1:].T):
        baseline_errors = counts.sum() - counts.sum(axis=0).max()
        if counts.sum() - counts.max(axis=1).sum() <= (1 - MIN_ASSOCIATION) * baseline_errors:
            return True
    return False
