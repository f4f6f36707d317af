"""Agreement of an encoder's vectors with alignment identity and taxonomy."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from ..alignment.exact import compute_pairwise_identity
from ..base.messages import format_count
from ..base.runtime import Runtime
from ..base.settings import Settings, define_setting
from ..encoders.embedding import apply_marker_filter, encode_sequences
from ..encoders.encoder import Encoder
from ..learning.design import Design
from ..learning.folds import Folds, assign_stratified_folds
from ..learning.forest import Forest
from ..sequences.packed import Sequences
from ..sequences.taxonomy import Taxonomy
from .region_matching import score_genus_matching

_RANKS = ("phylum", "class", "order", "family", "genus")
_NEIGHBOR_COUNT = 5
_MIN_SEQUENCE_COUNT = 10


@dataclass(frozen=True, kw_only=True)
class EncoderScoreSettings(Settings):
    max_sequences: int = define_setting(
        5000, "Use a random sample of at most this many.", (_MIN_SEQUENCE_COUNT, 50_000)
    )
    aligned: int = define_setting(
        400,
        "This many of them are aligned with each other, for their true identities.",
        (_MIN_SEQUENCE_COUNT, 5000),
    )


@dataclass(frozen=True, eq=False)
class EncoderScores:
    """An encoder's scores. `vectors` has a row for each subsampled sequence of its marker."""

    input_count: int
    excluded_count: int
    vectors: np.ndarray
    taxonomy: Taxonomy
    pairs: pd.DataFrame  # The cosine, alignment identity and predicted identity of each pair.
    neighbor_recall: dict[str, float]
    rank_scores: pd.DataFrame
    region_scores: pd.DataFrame

    @classmethod
    def from_encoder(
        cls,
        encoder: Encoder,
        sequences: Sequences,
        taxa: pd.Series,
        settings: EncoderScoreSettings,
        runtime: Runtime,
    ) -> EncoderScores:
        """Score `encoder` on a random subsample of `sequences`, whose lineages are in `taxa`."""
        order = np.random.default_rng(settings.seed).permutation(len(sequences))
        subsample = sequences.take(order[: settings.max_sequences])
        marker_sequences = apply_marker_filter(
            subsample, encoder.required_calibration.marker_filter, runtime
        ).extract_passed(subsample)
        if len(marker_sequences) < _MIN_SEQUENCE_COUNT:
            raise ValueError(
                f"Evaluation needs {_MIN_SEQUENCE_COUNT} sequences of the encoder's marker, and "
                f"was given {format_count(len(marker_sequences), 'such sequence')} among "
                f"{len(subsample):,}. Pass sequences of that marker, or the encoder for theirs."
            )
        taxonomy = Taxonomy.from_lineages(taxa, pd.Index(marker_sequences.ids, dtype=object))
        embed = partial(encode_sequences, model=encoder.model, runtime=runtime)
        vectors = embed(marker_sequences)
        aligned_indices = np.arange(min(len(marker_sequences), settings.aligned))
        identity = compute_pairwise_identity(marker_sequences.take(aligned_indices), runtime)
        pair_indices = np.triu_indices(len(aligned_indices), 1)
        cosine = (vectors[aligned_indices] @ vectors[aligned_indices].T)[pair_indices]
        pairs = {
            "cosine": cosine,
            "identity": identity[pair_indices],
            "expected": encoder.required_calibration.identity_curve(cosine),
        }
        rank_scores = [
            _score_rank(vectors, taxonomy.get_lineages_at(rank), rank, settings.seed, runtime)
            for rank in _RANKS
        ]
        return cls(
            len(sequences),
            len(subsample) - len(marker_sequences),
            vectors,
            taxonomy,
            pd.DataFrame(pairs),
            _compute_neighbor_recall(vectors[aligned_indices], identity, runtime),
            pd.DataFrame([row for row in rank_scores if row]),
            score_genus_matching(
                marker_sequences, vectors, taxonomy.get_lineages_at("genus"), embed, runtime
            ),
        )

    @property
    def spearman(self) -> float:
        return float(stats.spearmanr(self.pairs["cosine"], self.pairs["identity"])[0])


def _compute_neighbor_recall(
    vectors: np.ndarray, identity: np.ndarray, runtime: Runtime
) -> dict[str, float]:
    """Return recall metrics of the nearest neighbours by cosine, against the (n, n) `identity`.

    A neighbour is correct if its identity is at least that of the true fifth nearest.
    """
    from ..base.ranking import find_nearest_neighbors

    off_diagonal_identity = identity - 2 * np.eye(len(identity))
    neighbor_indices = find_nearest_neighbors(
        vectors, vectors, _NEIGHBOR_COUNT + 1, runtime
    ).columns
    self_last_order = np.argsort(
        neighbor_indices == np.arange(len(neighbor_indices))[:, None], axis=1, kind="stable"
    )
    neighbor_indices = np.take_along_axis(neighbor_indices, self_last_order, axis=1)[
        :, :_NEIGHBOR_COUNT
    ]
    neighbor_identities = np.take_along_axis(off_diagonal_identity, neighbor_indices, axis=1)
    sorted_identities = np.sort(off_diagonal_identity, axis=1)
    is_true_neighbor = neighbor_identities >= sorted_identities[:, [-_NEIGHBOR_COUNT]]
    return {
        "The nearest by cosine is the nearest by identity": float(
            (neighbor_identities[:, 0] == sorted_identities[:, -1]).mean()
        ),
        "Share of the five nearest that are found": float(is_true_neighbor.mean()),
        "At least one of the five is found": float(is_true_neighbor.any(axis=1).mean()),
    }


def _score_rank(
    vectors: np.ndarray, taxa: pd.Series, rank: str, seed: int, runtime: Runtime
) -> dict[str, object]:
    """Return a table row of k-means and random forest scores of `vectors` against `taxa`.

    The row is empty if there is only one taxon, or no taxon has two sequences.
    """
    from sklearn import metrics
    from sklearn.cluster import KMeans

    has_taxon = taxa.notna().to_numpy()
    vectors, taxa = vectors[has_taxon], taxa[has_taxon]
    if not 1 < taxa.nunique() < len(taxa):
        return {}
    labels = pd.factorize(taxa, sort=True)[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About duplicate sequences, and many small classes.
        clusters = KMeans(taxa.nunique(), n_init=1, random_state=seed).fit_predict(vectors)
        row = {
            "Rank": rank,
            "Taxa": taxa.nunique(),
            "Homogeneity": metrics.homogeneity_score(labels, clusters),
            "Completeness": metrics.completeness_score(labels, clusters),
            "ARI": metrics.adjusted_rand_score(labels, clusters),
            "AMI": metrics.adjusted_mutual_info_score(labels, clusters),
        }
    is_common_taxon = np.bincount(labels)[labels] >= 5
    design = Design(taxa[is_common_taxon])
    accuracy = np.nan
    if len(design.classes) > 1:
        features = vectors[is_common_taxon]
        targets = design.targets
        class_count = len(design.classes)

        def predict_fold(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            forest = Forest.fit(features[train], targets[train], class_count, 100, seed, runtime)
            return np.asarray(forest.predict(features[test]).argmax(axis=1))

        predicted_classes = Folds(assign_stratified_folds(design, 5, seed)).predict_out_of_fold(
            predict_fold
        )
        accuracy = metrics.balanced_accuracy_score(targets, predicted_classes)
    return {**row, "Forest balanced accuracy": accuracy}
