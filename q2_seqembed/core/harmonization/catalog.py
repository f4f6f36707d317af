"""The stored state of a harmonization, from which a later study can extend its features."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from ..base.records import read_record
from ..base.storage import Bundle, require_valid
from ..encoders.encoder import Encoder
from ..search.reference import Reference
from ..sequences.packed import Sequences
from ..sequences.serialization import deserialize_reads, serialize_reads
from .amplicons import Amplicons
from .asvs import Asvs
from .clustering import Clustering
from .consensus_taxonomy import AsvTaxonomy
from .features import Features
from .merged_table import build_index_ids
from .otus import Otus
from .profiles import RegionProfiles
from .tree import Tree


@dataclass(frozen=True, eq=False)
class Catalog:
    """It has means over each study's samples, and no sample's own counts."""

    reference_fingerprint: str
    encoder_fingerprint: str
    asvs: Asvs
    clustering: Clustering
    features: Features
    non_marker_sequences: Sequences  # With their feature ids.
    input_asvs: np.ndarray  # The ASV index of each input feature; -1 if it is not the marker.
    region_profiles: RegionProfiles
    batch_profiles: sparse.csr_matrix

    def require_same_resources(self, reference_fingerprint: str, encoder: Encoder) -> None:
        for parameter, stored, current in (
            ("encoder", self.encoder_fingerprint, encoder.fingerprint),
            ("reference", self.reference_fingerprint, reference_fingerprint),
        ):
            if stored != current:
                raise ValueError(
                    f"The previous assignments were made with a different {parameter}: its "
                    f"fingerprint is {stored}, and this run's is {current}. Pass the same "
                    f"{parameter} as then, unchanged and in the same order, or none if that was "
                    f"the bundled one. To change the {parameter}, harmonize all studies again."
                )

    def to_bundle(self) -> Bundle:
        fields = {
            "reference": self.reference_fingerprint,
            "encoder": self.encoder_fingerprint,
            "non_marker_ids": list(self.non_marker_sequences.ids),
        }
        parts = {
            "asvs": _write_asvs(self.asvs),
            "clustering": _write_clustering(self.clustering),
            "features": _write_features(self.features),
            "non-marker": serialize_reads(self.non_marker_sequences),
            "region-profiles": _write_region_profiles(self.region_profiles),
            "batch-profiles": Bundle.from_sparse(self.batch_profiles),
        }
        return Bundle(fields, {"input_asvs": self.input_asvs}, parts=parts)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Catalog:
        asvs = _read_asvs(bundle.parts["asvs"])
        clustering = _read_clustering(bundle.parts["clustering"], len(asvs))
        non_marker_ids = _read_texts(bundle, "non_marker_ids")
        input_asvs = bundle.get_array("input_asvs", np.int64, None)
        require_valid(
            ((input_asvs >= -1) & (input_asvs < len(asvs))).all(), "it names an unknown ASV"
        )
        return cls(
            reference_fingerprint=read_record(str, bundle.fields["reference"]),
            encoder_fingerprint=read_record(str, bundle.fields["encoder"]),
            asvs=asvs,
            clustering=clustering,
            features=_read_features(bundle.parts["features"], clustering),
            non_marker_sequences=deserialize_reads(bundle.parts["non-marker"], non_marker_ids),
            input_asvs=input_asvs,
            region_profiles=_read_region_profiles(
                bundle.parts["region-profiles"], asvs, clustering
            ),
            batch_profiles=_read_matrix(bundle.parts["batch-profiles"], len(asvs)),
        )


def compute_reference_fingerprint(reference: Reference) -> str:
    """A digest of the reference's sequences and lineages, whether it was prepared or not."""
    sequences, taxonomy = reference.records.sequences, reference.labels.taxonomy
    digest = hashlib.sha256("\n".join([*sequences.ids, *taxonomy.lineages]).encode())
    for array in (sequences.codes, sequences.offsets.astype("<i8"), taxonomy.nodes.astype("<i4")):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def _read_texts(bundle: Bundle, key: str) -> np.ndarray:
    return np.array(read_record(list[str], bundle.fields[key]), object)


def _read_matrix(
    bundle: Bundle, column_count: int, row_count: int | None = None
) -> sparse.csr_matrix:
    matrix = bundle.to_sparse()
    require_valid(
        matrix.shape[1] == column_count and row_count in (None, matrix.shape[0]),
        f"a matrix of the shape {matrix.shape} does not fit the rest",
    )
    return matrix


def _read_indices(bundle: Bundle, key: str, length: int, limit: int) -> np.ndarray:
    bundle.get_array(key, np.signedinteger, length)
    return bundle.get_indices(key, limit).astype(np.int64)


def _write_asvs(asvs: Asvs) -> Bundle:
    region_indices, region_names = pd.factorize(asvs.region_names)
    lineage_indices, lineages = pd.factorize(asvs.taxonomy.lineages)
    fields = {
        "is_16s": asvs.is_16s,
        "study_names": list(asvs.study_names),
        "region_names": list(region_names),
        "lineages": list(lineages),
    }
    arrays = {
        "intervals": asvs.intervals,
        "region_indices": region_indices,
        "lineage_indices": lineage_indices,
        "confidences": asvs.taxonomy.confidences,
        "species": asvs.taxonomy.species,
        "is_major": asvs.is_major,
        "amplicon_studies": asvs.amplicons.study_indices,
        "amplicon_intervals": asvs.amplicons.intervals,
        "amplicon_sample_counts": asvs.amplicons.sample_counts,
        "amplicon_sample_fractions": asvs.amplicons.sample_fractions,
    }
    parts = {
        "sequences": serialize_reads(asvs.sequences),
        "abundances": Bundle.from_sparse(asvs.amplicons.abundances),
    }
    return Bundle(fields, arrays, parts=parts)


def _read_asvs(bundle: Bundle) -> Asvs:
    intervals = bundle.get_array("intervals", np.int64, None, 2)
    asv_count = len(intervals)
    study_names, region_names, lineages = (
        _read_texts(bundle, key) for key in ("study_names", "region_names", "lineages")
    )
    abundances = _read_matrix(bundle.parts["abundances"], asv_count)
    amplicon_count = abundances.shape[0]
    return Asvs(
        sequences=deserialize_reads(bundle.parts["sequences"], build_index_ids(asv_count)),
        is_16s=read_record(bool, bundle.fields["is_16s"]),
        intervals=intervals,
        region_names=region_names[
            _read_indices(bundle, "region_indices", asv_count, len(region_names))
        ],
        taxonomy=AsvTaxonomy(
            lineages[_read_indices(bundle, "lineage_indices", asv_count, len(lineages))],
            bundle.get_array("confidences", np.float32, asv_count, None),
            bundle.get_array("species", np.int32, asv_count, None),
        ),
        is_major=bundle.get_array("is_major", np.bool_, asv_count),
        amplicons=Amplicons(
            _read_indices(bundle, "amplicon_studies", amplicon_count, len(study_names)),
            bundle.get_array("amplicon_intervals", np.int64, amplicon_count, 2),
            bundle.get_array("amplicon_sample_counts", np.float64, amplicon_count),
            bundle.get_array("amplicon_sample_fractions", np.float64, amplicon_count),
            abundances,
        ),
        study_names=study_names,
    )


def _write_clustering(clustering: Clustering) -> Bundle:
    arrays = {
        "reference_indices": clustering.reference_indices,
        "identities": clustering.identities,
        "asv_otus": clustering.asv_otus,
        "is_informative": clustering.is_informative,
        "otu_centroids": clustering.otus.centroid_asvs,
        "otu_references": clustering.otus.reference_indices,
        "otu_has_match": clustering.otus.has_reference_match,
        "otu_vectors": clustering.otus.vectors,
        "otu_features": clustering.otu_features,
        "ambiguities": clustering.ambiguities.ravel(),
    }
    return Bundle(arrays=arrays)


def _read_clustering(bundle: Bundle, asv_count: int) -> Clustering:
    vectors = bundle.get_array("otu_vectors", np.float16, None, None)
    otu_count = len(vectors)
    return Clustering(
        reference_indices=bundle.get_array("reference_indices", np.int64, asv_count),
        identities=bundle.get_array("identities", np.float64, asv_count),
        asv_otus=_read_indices(bundle, "asv_otus", asv_count, otu_count),
        is_informative=bundle.get_array("is_informative", np.bool_, asv_count),
        otus=Otus(
            _read_indices(bundle, "otu_centroids", otu_count, asv_count),
            bundle.get_array("otu_references", np.int64, otu_count),
            bundle.get_array("otu_has_match", np.bool_, otu_count),
            vectors,
        ),
        otu_features=_read_indices(bundle, "otu_features", otu_count, otu_count),
        ambiguities=bundle.get_indices("ambiguities", asv_count).reshape(-1, 2),
    )


def _write_features(features: Features) -> Bundle:
    arrays = {
        "representative_otus": features.representative_otus,
        "tree_children": features.tree.children.ravel(),
        "tree_depths": features.tree.depths,
    }
    return Bundle({"ids": list(features.ids)}, arrays)


def _read_features(bundle: Bundle, clustering: Clustering) -> Features:
    ids, feature_count = _read_texts(bundle, "ids"), clustering.feature_count
    require_valid(len(ids) == feature_count, "its feature ids do not match its features")
    node_count = 2 * feature_count - 1
    children = _read_indices(bundle, "tree_children", node_count - 1, node_count)
    return Features(
        ids,
        _read_indices(bundle, "representative_otus", feature_count, len(clustering.otus)),
        Tree(children.reshape(-1, 2), bundle.get_array("tree_depths", np.float64, node_count)),
    )


def _write_region_profiles(profiles: RegionProfiles) -> Bundle:
    arrays = {
        "study_indices": profiles.study_indices,
        "intervals": profiles.intervals,
        "sample_counts": profiles.sample_counts,
    }
    parts = {
        "means": Bundle.from_sparse(profiles.means),
        "root-means": Bundle.from_sparse(profiles.root_means),
    }
    return Bundle({"region_names": list(profiles.region_names)}, arrays, parts=parts)


def _read_region_profiles(bundle: Bundle, asvs: Asvs, clustering: Clustering) -> RegionProfiles:
    region_names = _read_texts(bundle, "region_names")
    row_count = len(region_names)
    return RegionProfiles(
        _read_indices(bundle, "study_indices", row_count, len(asvs.study_names)),
        region_names,
        bundle.get_array("intervals", np.int64, row_count, 2),
        bundle.get_array("sample_counts", np.int64, row_count),
        _read_matrix(bundle.parts["means"], clustering.feature_count, row_count),
        _read_matrix(bundle.parts["root-means"], clustering.feature_count, row_count),
    )
