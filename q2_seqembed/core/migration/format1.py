"""Upgrading bundles from format 1 to format 2."""

from typing import Any

import numpy as np

from ..base.storage import Bundle
from .format1_sentences import parse_fit_fields, parse_inverse_regularization

# Format 2's key for each column of format 1's tables of search results.
_TOKEN_SCORE_KEYS = {"Tokens": "tokens", "Accuracy": "accuracy", "Weighted F1": "weighted_f1"}
_KERNEL_SCORE_KEYS = {
    "Kernel": "kernel",
    "Family": "family",
    "k": "k",
    "Estimator": "solver",
    "Lambda": "penalty",
    "Accuracy": "accuracy",
}


def upgrade_sample_embeddings(bundle: Bundle) -> None:
    """Infer each sample's kind of values. Its read coordinates cannot be recovered."""
    bundle.fields["settings"]["keep_organelles"] = True
    samples = bundle.tables["samples"]
    is_relative = (samples["depth"] < samples["richness"]) | samples["depth"].between(0.01, 1.01)
    samples["values"] = np.where(is_relative, "relative", "counts").astype(object)
    samples[["share_organelles", "read_length", "read_start", "read_end"]] = np.nan
    samples["region"] = "unknown"


def upgrade_sample_predictor(bundle: Bundle) -> None:
    bundle.fields |= parse_fit_fields(bundle.fields.pop("about"))
    bundle.fields["settings"]["keep_organelles"] = True
    bundle.fields["coverage"] = None
    bundle.parts["drivers"] = Bundle()
    # The other rows were the folds' coefficients, which are not independent: folds share samples.
    bundle.arrays["slopes"] = bundle.arrays["slopes"][0]
    model_fields = bundle.parts["model"].fields
    model_fields["strength"] = parse_inverse_regularization(model_fields.pop("description"))


def upgrade_sequence_predictor(bundle: Bundle) -> None:
    fit_description = bundle.fields.pop("about")
    bundle.fields |= {
        **parse_fit_fields(fit_description),
        "trials": _convert_search_results(fit_description),
    }


def upgrade_predictions(bundle: Bundle) -> None:
    fit_description = bundle.fields.pop("about")
    bundle.fields |= parse_fit_fields(fit_description)
    bundle.fields |= {
        key: fit_description[key]
        for key in ("features", "seen_in_training")
        if key in fit_description
    }


def _convert_search_results(fit_description: dict[str, Any]) -> dict[str, Any]:
    """Return the field `trials` of a token classifier or of a kernel classifier."""
    if "search" not in fit_description:
        scores_by_token_count = [
            _rename_keys(row, _TOKEN_SCORE_KEYS) for row in fit_description["by number of tokens"]
        ]
        return {"by_size": scores_by_token_count, "correlations": fit_description["correlations"]}
    scores_by_group: dict[str, list[dict[str, Any]]] = {}
    for row in fit_description["search"]:
        scores_by_group.setdefault(row["Group"], []).append(_rename_keys(row, _KERNEL_SCORE_KEYS))
    return {"grouping": fit_description["grouping"], "by_group": scores_by_group}


def _rename_keys(row: dict[str, Any], new_keys: dict[str, str]) -> dict[str, Any]:
    return {new_key: row[old_key] for old_key, new_key in new_keys.items()}
