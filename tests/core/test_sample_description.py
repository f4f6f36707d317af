"""Per-sample statistics stored with the embeddings, and reads excluded before embedding."""

import numpy as np
import pandas as pd
import pytest

from q2_seqembed.core.base.storage import Bundle
from q2_seqembed.core.encoders.embedding import SequenceEmbeddings, embed_sequences
from q2_seqembed.core.samples.embedding.embeddings import (
    SampleEmbeddings,
    embed_samples,
    merge_sample_embeddings,
)
from q2_seqembed.core.samples.embedding.sample_statistics import infer_min_depth, infer_value_types
from q2_seqembed.core.samples.settings import SampleSettings
from q2_seqembed.core.sequences.organelles import is_organelle
from q2_seqembed.core.sequences.packed import Sequences

from ..fixtures import load_inputs, unpack_artifact
from ..helpers import (
    CPU,
    pack_sequences,
    reverse_complement,
    to_count_frame,
    to_counts,
    to_sequence_dict,
)

# The start of V4 in a flowering plant's chloroplast and in its mitochondrion.
CHLOROPLAST = (
    "TACAGAGGATGCAAGCGTTATCCGGAATGATTGGGCGTAAAGCGTCTGTAGGTGGCTTTTTAAGTCCGCCGTCAAATCCCAGGGCTCAACCC"
    "TGGACAGGCGGTGGAAACTACCAAGCTGGAGTACGGTAGGGGCAGAGGGAATTTCCGG"
)
MITOCHONDRION = (
    "GACGGGGGGGGCAAGTGTTCTTCGGAATGACTGGGCGTAAAGGGCACGTAGGCGGTGAATCGGGTTGAAAGTGAAAGTCGCCAAAAAGTGGC"
    "GGAATGCTCTCGAAACCAATTCACTTGAGTGAGACAGAGGAGAGTGGAATTTCGTGTG"
)


def embed_table(frame, sequences, encoder, **settings):
    features = embed_sequences(Sequences.from_strings(sequences), encoder, CPU)
    return embed_samples(to_counts(frame), features, SampleSettings(**settings), CPU)


def to_relative_abundances(frame):
    return frame.div(frame.sum(axis=1), axis=0)


@pytest.mark.parametrize(
    ("transform", "expected_type"),
    [
        (lambda frame: frame, "counts"),
        (lambda frame: frame / 1.7, "counts"),
        (lambda frame: frame[:1].loc[:, lambda table: table.any()], "counts"),
        (to_relative_abundances, "relative"),
        (lambda frame: (100 * to_relative_abundances(frame)).round(3), "relative"),
        (lambda frame: to_relative_abundances(frame).iloc[:, ::2], "relative"),
        (lambda frame: frame > 0, "presence"),
        (lambda frame: to_relative_abundances(frame > 0), "presence"),
        (lambda frame: frame + 1, "pseudocounts"),
        (lambda frame: frame.replace(0, 0.5), "pseudocounts"),
        (lambda frame: to_relative_abundances(frame) + 1e-6, "pseudocounts"),
    ],
)
def test_value_type_is_detected(v4, transform, expected_type):
    assert set(infer_value_types(to_counts(transform(to_count_frame(v4.counts))).matrix)) == {
        expected_type
    }


def test_single_taxon_sample_inherits_value_type_of_table():
    frame = pd.DataFrame([[5000, 0], [900, 100], [0, 0]], list("abc"), list("xy"))
    assert set(infer_value_types(to_counts(frame).matrix)) == {"counts"}
    assert set(infer_value_types(to_counts(to_relative_abundances(frame[:2])).matrix)) == {
        "relative"
    }


def test_low_depth_is_inferred_from_relative_abundances():
    assert infer_min_depth(np.array([7, 2, 4]) / 13, 200) == 13
    assert infer_min_depth(np.array([7001, 2203, 4110]) / 13314, 200) == np.inf


def test_organelles_are_distinguished_from_bacteria(genes, v4, v12):
    assert is_organelle(pack_sequences(CHLOROPLAST, MITOCHONDRION, CHLOROPLAST[:90])).all()
    assert not any(
        is_organelle(sequences).any() for sequences in (genes, v4.sequences, v12.sequences)
    )


def test_organelles_are_excluded_and_counted_unless_kept(v4, encoder, samples):
    frame = to_count_frame(v4.counts)[:4]
    frame = frame.assign(leaf=3 * frame.sum(axis=1), root=frame.sum(axis=1))
    frame.loc["only a leaf"] = (frame.columns == "leaf") * 100
    sequences = to_sequence_dict(v4.sequences) | {
        "leaf": reverse_complement(CHLOROPLAST),
        "root": MITOCHONDRION,
    }
    embeddings = embed_table(frame, sequences, encoder)
    np.testing.assert_allclose(embeddings.vectors, samples.vectors[:4], atol=0.02)
    assert list(embeddings.samples["share_organelles"]) == [0.8] * 4 + [1]
    assert embeddings.samples["status"].iloc[-1].startswith("only chloroplast")
    assert embeddings.features["chloroplast or mitochondrion"] == 2
    with_organelles = embed_table(frame, sequences, encoder, keep_organelles=True)
    assert list(with_organelles.samples["share_embedded"]) == [1] * 5


def test_region_and_read_length_are_recorded_per_sample(v4, v12, encoder):
    frame = pd.concat([to_count_frame(study.counts)[:2] for study in (v4, v12)]).fillna(0)
    statistics = embed_table(
        frame, to_sequence_dict(v4.sequences) | to_sequence_dict(v12.sequences), encoder
    ).samples
    assert list(statistics["region"]) == ["V4", "V4", "V1-V2", "V1-V2"]
    assert statistics["read_length"][:2].between(250, 255).all()
    assert statistics["read_start"][:2].between(520, 550).all()


def test_variants_are_merged_across_ids_strands_and_primers(v4, encoder, tmp_path):
    first_sequence, second_sequence = list(v4.sequences.iter_strings())[:2]
    sequences_by_sample = {
        "s": {
            "a": first_sequence,
            "b": "GTGCCAGCAGCCGCGGTAA" + first_sequence,
            "c": second_sequence,
        },
        "t": {"a": reverse_complement(second_sequence), "d": first_sequence},
    }
    partitions = [
        embed_table(
            pd.DataFrame([range(1, len(sequences) + 1)], [sample_id], list(sequences)),
            sequences,
            encoder,
        )
        for sample_id, sequences in sequences_by_sample.items()
    ]
    merge_sample_embeddings(partitions).save(tmp_path)
    variants = SampleEmbeddings.load(tmp_path).variants
    relative_abundances = pd.DataFrame(
        variants.relative_abundances.toarray(), columns=list(variants.sequences.iter_strings())
    )
    np.testing.assert_allclose(
        relative_abundances[[first_sequence, second_sequence]],
        [[1 / 2, 1 / 2], [2 / 3, 1 / 3]],
        atol=1e-6,
    )
    assert set(variants.columns.index) == set("bcd")


def test_bundled_encoder_is_stored_by_reference(features, encoder, tmp_path):
    assert Bundle(parts=encoder.to_bundle().parts).compute_fingerprint() == encoder.fingerprint
    features.save(tmp_path)
    assert not (tmp_path / "landmarks").exists()
    loaded = SequenceEmbeddings.load(tmp_path)
    assert np.array_equal(
        loaded.landmarks.quantized_centroids, features.landmarks.quantized_centroids
    )
    assert to_sequence_dict(loaded.embedded_sequences) == to_sequence_dict(
        features.embedded_sequences
    )


def test_format_1_embeddings_record_keep_organelles(tmp_path):
    directory, artifact_class = unpack_artifact("embeddings-sequences", tmp_path / "sequences")
    computed = embed_samples(
        to_counts(load_inputs()[1]), artifact_class.load(directory), SampleSettings(), CPU
    )
    directory, artifact_class = unpack_artifact("embeddings-samples", tmp_path / "samples")
    stored = artifact_class.load(directory)
    assert computed.vector_space == stored.vector_space
    assert computed.settings.keep_organelles
    pd.testing.assert_frame_equal(
        *(embeddings.samples.reset_index(drop=True) for embeddings in (computed, stored)),
        check_dtype=False,
    )
