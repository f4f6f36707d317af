"""Upgrading bundles from format 2 to format 3."""

import numpy as np
import pandas as pd

from ..base.storage import Bundle


def upgrade_sample_predictor(bundle: Bundle) -> None:
    """Give a model that has no `scale` the identity, as one that came from format 1 needs."""
    bundle.parts["model"].fields.setdefault("scale", {})


def upgrade_predictions(bundle: Bundle) -> None:
    """Add the fields that were not recorded, as empty values."""
    bundle.fields.setdefault("features", {})
    for key in ("seen_in_training", "renamed_from_training", "outliers"):
        bundle.fields.setdefault(key, [])


def upgrade_assignments(bundle: Bundle) -> None:
    """Add what format 2 did not record as empty values. Its dropouts were by region."""
    # Not at the top: every action imports this module, to load the bundled encoder.
    from ..harmonization import dropouts, unresolved

    bundle.tables["inputs"] = bundle.tables["inputs"].assign(Taxon="", unresolved_features="")
    bundle.tables["outputs"]["Most Likely Species"] = ""
    tables = bundle.parts["comparison"].tables
    unrecorded_columns = [
        "impurity",
        "overlap_before",
        "overlap_after",
        "overlap_filtered",
        "in_removable",
    ]
    tables["batches"] = tables["batches"].assign(**dict.fromkeys(unrecorded_columns, np.nan))
    legacy_dropouts = tables.pop("missed")
    studies = tables["amplicons"].groupby("region")["study"].agg(", ".join)
    tables["dropouts"] = legacy_dropouts.assign(
        study=legacy_dropouts["missed_by"].map(studies).fillna(""),
        seen_in=legacy_dropouts["seen_by"].map(studies).fillna(""),
        cause=np.where(legacy_dropouts["relatives_there"], dropouts.SPLIT, dropouts.ABSENT),
        primer="",
        relative="",
    )[list(dropouts.COLUMN_TYPES)].astype(dropouts.COLUMN_TYPES)
    empty_table = pd.DataFrame(columns=list(unresolved.COLUMN_TYPES))
    tables["unresolved"] = empty_table.astype(unresolved.COLUMN_TYPES)
