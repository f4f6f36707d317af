"""Which function upgrades each kind of stored data from each format."""

from collections.abc import Callable

from ..base.storage import FORMAT_VERSION, Bundle
from . import format1, format2

# By format version and `Stored.kind`. Each changes a bundle, in place, into the next version.
_UPGRADES: dict[tuple[int, str], Callable[[Bundle], None]] = {
    (1, "set of sample embeddings"): format1.upgrade_sample_embeddings,
    (1, "sample predictor"): format1.upgrade_sample_predictor,
    (1, "sequence predictor"): format1.upgrade_sequence_predictor,
    (1, "set of predictions"): format1.upgrade_predictions,
    (2, "sample predictor"): format2.upgrade_sample_predictor,
    (2, "set of predictions"): format2.upgrade_predictions,
    (2, "set of feature assignments"): format2.upgrade_assignments,
}


def upgrade_bundle(bundle: Bundle, kind: str, format_version: int) -> None:
    """Change `bundle`, which holds a `kind` stored in `format_version`, to the current format."""
    for version in range(format_version, FORMAT_VERSION):
        if upgrade := _UPGRADES.get((version, kind)):
            upgrade(bundle)
