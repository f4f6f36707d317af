from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.data import load_gold_set, load_reference_database
from q2_seqembed.core.alignment.exact import compute_pairwise_identity
from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders._gelu import apply_gelu_in_place
from q2_seqembed.core.encoders.embedding import embed_sequences, encode_sequences
from q2_seqembed.core.encoders.kmer import apply_projection_head
from q2_seqembed.core.evaluation.region_matching import FULL_LENGTH, score_genus_matching
from q2_seqembed.core.sequences.regions import extract_region

from ..helpers import (
    CPU,
    generate_random_dna,
    needs_gold,
    needs_shared,
    pack_sequences,
    reverse_complement,
    take_first,
)


def embed_strings(strings, encoder):
    return embed_sequences(pack_sequences(*strings), encoder, CPU).to_frame().to_numpy()


def are_vectors_close(actual, expected):
    """Compare to within one float16 step: OpenBLAS rounding depends on a row's position."""
    return np.allclose(actual, expected, rtol=1.1e-3, atol=1e-6)


@pytest.fixture(scope="module")
def v4_reads(genes):
    return list(extract_region(genes, "V4").iter_strings())


def test_embedding_is_strand_invariant(v4_reads, encoder):
    mixed_strands = [
        reverse_complement(read) if index % 2 else read for index, read in enumerate(v4_reads)
    ]
    embeddings = embed_sequences(pack_sequences(*mixed_strands), encoder, CPU)
    assert list(embeddings.features["strand"]) == ["forward", "reverse"] * (len(v4_reads) // 2)
    assert np.array_equal(embeddings.to_frame(), embed_strings(v4_reads, encoder))
    assert np.allclose(np.linalg.norm(embeddings.to_frame(), axis=1), 1)


@pytest.mark.parametrize("length", [150, 253])
@pytest.mark.parametrize(
    "add_artefact",
    [
        lambda read: read + "G" * 150,
        lambda read: reverse_complement(read + "G" * 20 + "A" + "G" * 30),
        lambda read: "GTGCCAGCAGCCGCGGTAA" + read + "ATTAGATACCCTGGTAGTCC" * (len(read) > 200),
    ],
    ids=["poly-G", "noisy poly-G, reversed", "primers"],
)
def test_embedding_is_robust_to_sequencing_artefacts(v4_reads, encoder, add_artefact, length):
    clean_reads = [read[:length] for read in v4_reads]
    cosines = (
        embed_strings(clean_reads, encoder) * embed_strings(map(add_artefact, clean_reads), encoder)
    ).sum(axis=1)
    assert cosines.min() > 0.98


def test_embedding_removes_primers_and_spacers(genes, encoder):
    clean_reads = list(extract_region(genes, "V3-V4").iter_strings())
    reads_with_primers = [
        f"TGACCTACGGGNGGCWGCAG{read}GGATTAGATACCCTGGTAGTC" for read in clean_reads
    ]
    assert are_vectors_close(
        embed_strings(reads_with_primers, encoder), embed_strings(clean_reads, encoder)
    )


@pytest.mark.parametrize("ambiguous", ["R", "N" * 10])
def test_ambiguous_bases_affect_only_overlapping_kmers(v4_reads, encoder, ambiguous):
    ambiguous_vectors, single_n_vectors = (
        embed_strings([read[:120] + insertion + read[120:] for read in v4_reads], encoder)
        for insertion in (ambiguous, "N")
    )
    assert are_vectors_close(ambiguous_vectors, single_n_vectors)
    assert np.median((ambiguous_vectors * embed_strings(v4_reads, encoder)).sum(axis=1)) > 0.99


def test_operon_is_trimmed_to_marker_gene(genes, encoder):
    full_length_genes = list(take_first(genes, 20).iter_strings())
    operons = [
        generate_random_dna(300, seed) + gene + generate_random_dna(2800, seed + 99)
        for seed, gene in enumerate(full_length_genes)
    ]
    operons[::2] = map(reverse_complement, operons[::2])
    embeddings = embed_sequences(pack_sequences(*operons), encoder, CPU)
    assert embeddings.features["bases_used"].between(1300, 1600).all()
    assert (embeddings.to_frame().to_numpy() * embed_strings(full_length_genes, encoder)).sum(
        axis=1
    ).min() > 0.98


def test_excluded_sequences_have_reason_as_status(v4_reads, encoder):
    invalid_sequences = [
        "",
        v4_reads[0][:30],
        "N" * 250,
        generate_random_dna(250),
        generate_random_dna(5000),
        "GTGCCAGCAGCC" * 20,
    ]
    embeddings = embed_sequences(pack_sequences(v4_reads[0], *invalid_sequences), encoder, CPU)
    reasons = ["too short"] * 2 + ["too ambiguous"] + ["not the marker"] * 3
    assert list(embeddings.features["status"]) == ["embedded", *reasons]
    assert list(embeddings.to_frame().index) == ["0"]


def test_min_passing_rejects_other_marker_but_accepts_host_rich_data(v4_reads, encoder):
    host_reads = [generate_random_dna(250, seed) for seed in range(40)]
    assert len(embed_sequences(pack_sequences(*v4_reads[:5], *host_reads), encoder, CPU).ids) == 5
    with pytest.raises(ValueError, match="Only 2 of 42 .* train-kmer-encoder"):
        embed_sequences(pack_sequences(*v4_reads[:2], *host_reads), encoder, CPU)
    assert (
        len(
            embed_sequences(
                pack_sequences(*v4_reads[:2], *host_reads), encoder, CPU, min_passing=0
            ).ids
        )
        == 2
    )
    with pytest.raises(ValueError, match="check the trimming"):
        embed_sequences(pack_sequences("ACGT"), encoder, CPU, min_passing=0)


def test_encoding_is_independent_of_batch_order_and_thread_count(genes, encoder):
    repeated_genes = genes.take(np.arange(500) % len(genes))
    batch_vectors = encode_sequences(repeated_genes, encoder.model, Runtime(3, "cpu"))
    assert np.allclose(
        batch_vectors[:1], encode_sequences(take_first(genes, 1), encoder.model, CPU), atol=1e-5
    )
    reversed_vectors = encode_sequences(
        repeated_genes.take(np.arange(500)[::-1]), encoder.model, CPU
    )
    assert np.allclose(batch_vectors, reversed_vectors[::-1], atol=1e-5)


def test_numpy_projection_head_matches_torch_layers(encoder):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    bag_sums = rng.normal(0, 3, (50, encoder.model.table_width)).astype(np.float32)
    bag_sizes = rng.integers(1, 1500, 50).astype(np.float32)
    names = "hidden", "hidden_bias", "output", "bias"
    weights = {name: encoder.model.arrays[name].astype(np.float32) for name in names}
    hidden, hidden_bias, output, bias = map(torch.tensor, weights.values())
    functional, size_column = torch.nn.functional, torch.tensor(bag_sizes)[:, None]
    fine = functional.layer_norm(torch.tensor(bag_sums) / size_column.sqrt(), bag_sums.shape[1:])
    bag_features = torch.hstack([fine, 2 * (size_column.log() - 6)])
    output_features = torch.hstack(
        [bag_features, functional.gelu(functional.linear(bag_features, hidden, hidden_bias))]
    )
    expected = (
        functional.normalize(functional.linear(output_features, output, bias)),
        functional.normalize(fine),
    )
    for actual, torch_output in zip(
        apply_projection_head(bag_sums, bag_sizes, weights, np, apply_gelu_in_place),
        expected,
        strict=True,
    ):
        np.testing.assert_allclose(actual, torch_output, atol=1e-5)


def test_saved_bundled_encoder_includes_licence_url(encoder, tmp_path):
    encoder.save(tmp_path)
    assert "creativecommons.org/licenses/by-sa/3.0" in (tmp_path / "manifest.json").read_text()


def test_fingerprint_depends_on_model_but_not_history(encoder):
    assert replace(encoder, history=[]).fingerprint == encoder.fingerprint
    assert (
        replace(encoder, model=replace(encoder.model, coarse_weight=0.5)).fingerprint
        != encoder.fingerprint
    )


@needs_gold
def test_bundled_encoder_meets_accuracy_thresholds_on_gold_set(encoder):
    genes, lineages = load_gold_set()
    subsample = genes.take(np.random.default_rng(1).permutation(len(genes))[:200])
    vectors, upper_triangle = (
        encode_sequences(subsample, encoder.model, CPU),
        np.triu_indices(200, 1),
    )
    cosines, identity = (
        (vectors @ vectors.T)[upper_triangle],
        compute_pairwise_identity(subsample, CPU)[upper_triangle],
    )
    assert stats.spearmanr(cosines, identity)[0] > 0.92
    assert np.abs(encoder.required_calibration.identity_curve(cosines) - identity).mean() < 0.015
    table = score_genus_matching(
        genes,
        encode_sequences(genes, encoder.model, CPU),
        lineages,
        lambda queries: encode_sequences(queries, encoder.model, CPU),
        CPU,
    )
    match_rates = table.set_index(["Read", "Against"])["Same genus"]
    assert match_rates["V4", FULL_LENGTH] > 0.83
    assert match_rates["V4", "V1-V2"] > 0.6


@needs_shared
def test_marker_filter_passes_only_prokaryotes(encoder):
    genes, lineages = load_reference_database("silva_v138_2_seed")
    passed = (
        encoder.required_calibration.marker_filter.filter_sequences(genes).status == 0
    ).astype(float)
    pass_rates = (
        lineages.str.split(";")
        .str[0]
        .to_frame()
        .assign(passed=passed)
        .groupby("Taxon")["passed"]
        .mean()
    )
    assert pass_rates["Bacteria"] > 0.99
    assert pass_rates["Archaea"] > 0.97
    assert pass_rates["Eukaryota"] < 0.01
