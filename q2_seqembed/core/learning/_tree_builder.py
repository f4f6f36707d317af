"""The compiled part of growing a regression tree that tries every feature."""

from typing import NamedTuple

import numpy as np

from ..base.compiled import compiled

_RELATIVE_TOLERANCE = 1e-9


class Entries(NamedTuple):
    """A table's positive entries, sorted by feature and then by descending value.

    Each has a row index and a run index. The entries of a run share one feature and one value.
    """

    rows: np.ndarray
    runs: np.ndarray


class Runs(NamedTuple):
    """The feature and value of each run of equal entries. `features` ends with the sentinel -1."""

    features: np.ndarray
    values: np.ndarray


class Nodes(NamedTuple):
    """A tree's nodes. The bounds, shape (nodes, 2), are the slices of their rows and entries."""

    row_bounds: np.ndarray
    entry_bounds: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    means: np.ndarray
    gains: np.ndarray  # By how much the node's split lowers the squared error.


@compiled
def grow_tree(
    rows: np.ndarray,
    entries: Entries,
    runs: Runs,
    targets: np.ndarray,
    bootstrap_counts: np.ndarray,
    feature_priorities: np.ndarray,
    nodes: Nodes,
) -> int:
    """Split the root of `nodes` until no leaf can be split, and return the number of nodes.

    Each of `rows` is weighted by its `bootstrap_counts`. Ties between features go to the higher of
    `feature_priorities`. `rows` and `entries` are reordered in place.
    """
    residuals, is_right = np.empty(len(targets)), np.empty(len(targets), np.int32)
    scratch = np.empty((2, len(entries.rows) + len(rows)), np.int32)
    node, node_count = 0, 1
    while node < node_count:
        first_row, end_row = nodes.row_bounds[node, 0], nodes.row_bounds[node, 1]
        start, stop = nodes.entry_bounds[node, 0], nodes.entry_bounds[node, 1]
        node_rows = rows[first_row:end_row]
        entry_rows, entry_runs = entries.rows[start:stop], entries.runs[start:stop]
        target_sum = sample_count = 0.0
        targets_vary = False
        for row in node_rows:
            target_sum += bootstrap_counts[row] * targets[row]
            sample_count += bootstrap_counts[row]
            targets_vary |= targets[row] != targets[node_rows[0]]
        nodes.means[node] = target_sum / sample_count
        for row in node_rows:
            residuals[row] = bootstrap_counts[row] * (targets[row] - nodes.means[node])
            is_right[row] = 0
        split_index, gain = -1, 0.0
        if targets_vary:
            split_index, gain = _find_best_split(
                entry_rows,
                entry_runs,
                runs.features,
                residuals,
                bootstrap_counts,
                sample_count,
                feature_priorities,
            )
        if split_index >= 0:
            feature = runs.features[entry_runs[split_index]]
            lower_value = 0.0
            if (
                split_index + 1 < len(entry_runs)
                and runs.features[entry_runs[split_index + 1]] == feature
            ):
                lower_value = runs.values[entry_runs[split_index + 1]]
            nodes.features[node], nodes.gains[node] = feature, gain
            nodes.thresholds[node] = (runs.values[entry_runs[split_index]] + lower_value) / 2
            while split_index >= 0 and runs.features[entry_runs[split_index]] == feature:
                is_right[entry_rows[split_index]] = 1
                split_index -= 1
            middle_row = first_row + _partition_rows(node_rows, node_rows, is_right, scratch)
            middle_entry = start + _partition_rows(entry_rows, entry_runs, is_right, scratch)
            for side in range(2):
                nodes.children[node, side] = node_count
                nodes.row_bounds[node_count, side] = end_row if side else first_row
                nodes.row_bounds[node_count, 1 - side] = middle_row
                nodes.entry_bounds[node_count, side] = stop if side else start
                nodes.entry_bounds[node_count, 1 - side] = middle_entry
                node_count += 1
        node += 1
    return node_count


@compiled
def _find_best_split(
    rows: np.ndarray,
    runs: np.ndarray,
    features: np.ndarray,
    residuals: np.ndarray,
    bootstrap_counts: np.ndarray,
    sample_count: float,
    feature_priorities: np.ndarray,
) -> tuple[int, float]:
    """Return the index of the entry after which to split, or -1, and the gain of that split."""
    split_index, best_score, min_score, best_priority = -1, 0.0, 0.0, -1.0
    residual_sum = right_count = 0.0
    for index in range(len(rows)):
        row, run = np.uint32(rows[index]), np.uint32(runs[index])
        next_run = np.uint32(
            runs[np.uint64(index + 1)] if index + 1 < len(rows) else len(features) - 1
        )
        residual_sum += residuals[row]
        right_count += bootstrap_counts[row]
        # The gain is sample_count * residual_sum² / count_product.
        # Few splits come near the best, and only those branch.
        count_product = right_count * (sample_count - right_count)
        if (
            (residual_sum * residual_sum >= min_score * count_product)
            & (next_run != run)
            & (count_product > 0)
        ):
            score = residual_sum * residual_sum / count_product
            if (
                score > best_score * (1 + _RELATIVE_TOLERANCE)
                or feature_priorities[features[run]] > best_priority
            ):
                split_index = index
                best_score = max(best_score, score)
                best_priority = feature_priorities[features[run]]
                min_score = best_score * (1 - _RELATIVE_TOLERANCE)
        is_same_feature = np.float64(features[next_run] == features[run])
        residual_sum, right_count = residual_sum * is_same_feature, right_count * is_same_feature
    return split_index, best_score * sample_count


@compiled
def _partition_rows(
    rows: np.ndarray, payload: np.ndarray, is_right: np.ndarray, scratch: np.ndarray
) -> int:
    """Stably partition `rows` and `payload` by `is_right`. Return the size of the left part."""
    left_count = right_count = np.uint64(0)
    for index in range(len(rows)):
        row, value = rows[index], payload[index]
        rows[left_count], payload[left_count] = row, value
        scratch[0, right_count], scratch[1, right_count] = row, value
        side = np.uint64(is_right[np.uint32(row)])
        left_count, right_count = left_count + np.uint64(1) - side, right_count + side
    for index in range(right_count):
        rows[left_count + np.uint64(index)] = scratch[0, index]
        payload[left_count + np.uint64(index)] = scratch[1, index]
    return np.int64(left_count)
