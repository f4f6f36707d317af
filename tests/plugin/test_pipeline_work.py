"""How often classify-samples processes each sequence."""

from collections import Counter

import numpy as np
import pytest

from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders.embedding import embed_sequences
from q2_seqembed.core.search.classification import classify_scored_sequences, classify_sequences
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequences.marker_filter import MarkerFilter
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.plugin import demo


@pytest.fixture
def filter_counts(monkeypatch):
    """The number of times that the marker filter has received each sequence."""
    counts, filter_sequences = Counter(), MarkerFilter.filter_sequences

    def filter_and_count(marker_filter, sequences, keep_primers=True):
        counts.update(sequences.iter_strings())
        return filter_sequences(marker_filter, sequences, keep_primers)

    monkeypatch.setattr(MarkerFilter, "filter_sequences", filter_and_count)
    return counts


def test_classify_samples_encodes_and_filters_each_sequence_once(
    run_action, encoder, filter_counts, monkeypatch
):
    encode_counts, build_embedder = Counter(), type(encoder.model).build_embedder

    def build_counting_embedder(model, device="cpu"):
        embed = build_embedder(model, device)

        def embed_and_count(sequences):
            encode_counts.update(sequences.iter_strings())
            return embed(sequences)

        return embed_and_count

    monkeypatch.setattr(type(encoder.model), "build_embedder", build_counting_embedder)
    inputs = {
        "table": demo.load_table(),
        "sequences": demo.load_sequences(),
        "metadata": demo.load_metadata(),
    }
    run_action(
        "classify_samples", **inputs, label_column="diagnosis", subject_column="subject", threads=1
    )

    assert set(encode_counts.values()) == {1}
    assert set(filter_counts.values()) == {1}


def test_reused_marker_scores_give_identical_classification(v4, genes, encoder, filter_counts):
    runtime, reference = Runtime(1, "cpu"), Reference.load_bundled()
    reads = list(v4.sequences.iter_strings())[:20]
    reusable = {
        **{f"plain {index}": read for index, read in enumerate(reads)},
        "reverse": reads[0][:200][::-1].translate(str.maketrans("ACGT", "TGCA")),
    }
    not_reusable = {
        "forward primer": "GTGCCAGCAGCCGCGGTAA" + reads[1],
        "reverse primer": reads[2] + "ATTAGATACCCTGGTAGTCC",
        "homopolymer": reads[3][:200] + "G" * 20,
        "ambiguous base": reads[4][:90] + "N" + reads[4][91:],
        "full length": next(genes.iter_strings()),
    }
    embeddings = embed_sequences(Sequences.from_strings(reusable | not_reusable), encoder, runtime)
    queries = embeddings.embedded_sequences
    expected = classify_sequences(queries, encoder, reference, runtime)
    filter_counts.clear()

    scores = embeddings.recover_marker_scores()
    actual = classify_scored_sequences(queries, scores, encoder, reference, runtime)

    assert list(filter_counts) == list(queries.iter_strings())[len(reusable) :]
    np.testing.assert_array_equal(actual.lineages, expected.lineages)
    np.testing.assert_array_equal(actual.confidences, expected.confidences)
