"""Unprocessed reads: with primers and adapters, as linked pairs, and as concatemers."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from q2_seqembed.core.alignment.exact import align_globally, align_pairs
from q2_seqembed.core.encoders.embedding import embed_sequences, encode_sequences
from q2_seqembed.core.search.classification import classify_sequences
from q2_seqembed.core.search.clustering import assign_centroids
from q2_seqembed.core.search.filtered_sequences import FilteredSequences
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.search.reference_sequences import ReferenceSequences
from q2_seqembed.core.search.search import search_references
from q2_seqembed.core.search.vectors import ReferenceVectors
from q2_seqembed.core.sequences.marker_filter import PASSED, MarkerFilter
from q2_seqembed.core.sequences.oligos import FORWARD_PRIMERS, REVERSE_PRIMERS
from q2_seqembed.core.sequences.packed import ALPHABET, BASE_SETS
from q2_seqembed.core.sequences.regions import extract_region

from ..helpers import (
    CPU,
    generate_random_dna,
    mutate_sequence,
    pack_sequences,
    reverse_complement,
    take_first,
)

NEXTERA = "TCGTCGGCAGCGTCAGATGTGTATAAGAGACAG", "GTCTCGTGGGCTCGGAGATGTGTATAAGAGACAG"
TRUSEQ = "ACACTCTTTCCCTACACGACGCTCTTCCGATCT", "GTGACTGGAGTTCAGACGTGTGCTCTTCCGATCT"
FLUIDIGM = "ACACTGACGACATGGTTCTACA", "TACGGTAGCAGAGACTTGGTCT"
PRIMER_PAIRS = [
    ("27F", "338R"), ("27F", "534R"), ("28F", "519R"), ("341F", "534R"), ("341F", "805R"),
    ("338F", "806R"), ("Pro341F", "806R"), ("341F", "926R"), ("515F", "806R"), ("515F", "926R"),
    ("563F", "802R"), ("784F", "1061R"), ("799F", "1193R"), ("926F", "1392R"), ("967F", "1046R"),
    ("968F", "1401R"), ("1100F", "1492R"), ("27F", "1492R"), ("27F", "1492R, short"),
]  # fmt: skip


def get_base_sets(sequence):
    return BASE_SETS[[ALPHABET.index(letter) for letter in sequence]]


def find_primer_site(reference, primer):
    """Return the position where `primer` binds with at most two mismatches, or -1."""
    windows = np.lib.stride_tricks.sliding_window_view(get_base_sets(reference), len(primer))
    mismatches = (windows & get_base_sets(primer) == 0).sum(axis=1)
    return mismatches.argmin() if mismatches.min() <= 2 else -1


def simulate_amplicons(references, forward_name, reverse_name):
    """Return each reference's insert, without and with primers. Degenerate bases are sampled."""
    rng = np.random.default_rng(0)
    primers = FORWARD_PRIMERS[forward_name], reverse_complement(REVERSE_PRIMERS[reverse_name])
    inserts, reads_with_primers = [], []
    for reference in references.iter_strings():
        start, stop = (find_primer_site(reference, primer) for primer in primers)
        if min(start, stop) >= 0:
            forward_primer, reverse_primer = (
                "".join(
                    rng.choice([base for base in "ACGT" if get_base_sets(base) & base_set])
                    for base_set in primer_sets
                )
                for primer_sets in map(get_base_sets, primers)
            )
            inserts.append(reference[start + len(forward_primer) : stop])
            reads_with_primers.append(forward_primer + inserts[-1] + reverse_primer)
    assert len(inserts) >= 5
    return inserts, reads_with_primers


def alternate_strands(reads):
    return [reverse_complement(read) if index % 2 else read for index, read in enumerate(reads)]


def add_sequencing_errors(sequence, error_rate, rng):
    error_templates = ["", "{}A", "C", "{}"]
    error_types = rng.choice(4, len(sequence), p=[error_rate / 3] * 3 + [1 - error_rate])
    return "".join(
        error_templates[error_type].format(base)
        for error_type, base in zip(error_types, sequence, strict=True)
    )


@pytest.fixture(scope="module")
def filter_reads(encoder):
    return lambda reads: FilteredSequences.from_sequences(pack_sequences(*reads), encoder, 0, CPU)


@pytest.fixture(scope="module")
def references(genes):
    return genes.take(np.arange(0, len(genes), 4))


@pytest.mark.parametrize(("forward", "reverse"), PRIMER_PAIRS)
def test_primers_are_trimmed(filter_reads, references, forward, reverse):
    inserts, reads_with_primers = simulate_amplicons(references, forward, reverse)
    expected, actual = filter_reads(inserts), filter_reads(alternate_strands(reads_with_primers))
    assert (
        list(actual.sequences.iter_strings()) == list(expected.sequences.iter_strings()) == inserts
    )
    assert np.array_equal(actual.filter_result.score, expected.filter_result.score)


@pytest.mark.parametrize("primers", [("515F", "806R"), ("27F", "534R"), ("27F", "1492R")])
@pytest.mark.parametrize(
    "adapters",
    [
        NEXTERA,
        (TRUSEQ[0] + "TAGC", TRUSEQ[1] + "GAGTGGC"),
        FLUIDIGM,
        ("TCCCTTGTCTCCGT", "ACGAGACTGATTCC"),
        (generate_random_dna(150, 3), generate_random_dna(90, 2)),
    ],
    ids=["Nextera", "TruSeq and spacers", "Fluidigm", "barcodes", "long and unknown"],
)
def test_bases_outside_primers_are_trimmed(filter_reads, encoder, references, primers, adapters):
    inserts, reads_with_primers = simulate_amplicons(references, *primers)
    reads = alternate_strands(
        [adapters[0] + read + reverse_complement(adapters[1]) for read in reads_with_primers]
    )
    assert list(filter_reads(reads).sequences.iter_strings()) == inserts
    actual, expected = (
        embed_sequences(pack_sequences(*strings), encoder, CPU) for strings in (reads, inserts)
    )
    assert np.allclose(actual.vectors, expected.vectors, atol=1e-3)


def test_known_adapter_distinguishes_805r_from_806r(filter_reads, references):
    inserts, reads_with_primers = simulate_amplicons(references, "341F", "805R")
    reads = [NEXTERA[0] + read + reverse_complement(NEXTERA[1]) for read in reads_with_primers]
    assert list(filter_reads(reads).sequences.iter_strings()) == inserts


def test_known_adapter_is_trimmed_without_known_primer(filter_reads, references):
    inserts = [reference[620:870] for reference in references.iter_strings()]
    reads = [TRUSEQ[0] + read + reverse_complement(TRUSEQ[1]) for read in inserts]
    assert list(filter_reads(reads).sequences.iter_strings()) == list(
        filter_reads(inserts).sequences.iter_strings()
    )


def test_reference_embeddings_stored_without_adapter_trimming_are_usable(encoder, references):
    read_with_primers = simulate_amplicons(references, "27F", "1492R")[1][0]
    sequences = pack_sequences(
        FLUIDIGM[0] + read_with_primers + reverse_complement(FLUIDIGM[1]),
        *references.iter_strings(),
    )
    current = embed_sequences(sequences, encoder, CPU)
    stored = replace(
        current,
        features=current.features.assign(bases_used=sequences.lengths),
        vectors=encode_sequences(sequences, encoder.model, CPU, np.float16),
        embedded_sequences=None,
    )
    actual = ReferenceVectors.from_embeddings(
        stored, ReferenceSequences.from_sequences(sequences, encoder, 0, CPU), encoder, CPU
    )
    assert np.allclose(actual.vectors, current.to_frame(), atol=1e-3)


def test_internal_primer_site_is_not_trimmed(encoder, genes):
    rng = np.random.default_rng(0)
    crops = genes.sample_crops(np.arange(3000) % len(genes), rng.integers(100, 450, 3000), rng)
    for sequences, min_fraction in ((genes, 1), (crops, 0.995)):
        filter_result = encoder.required_calibration.marker_filter.filter_sequences(sequences)
        assert (
            filter_result.stop - filter_result.start == sequences.lengths
        ).mean() >= min_fraction


def link_mates(insert, first_length, second_length, linker="N" * 10):
    return insert[:first_length] + linker + insert[-second_length:]


@pytest.mark.parametrize("link", ["N", "N" * 8, "N" * 10, "N" * 100, " "], ids=len)
@pytest.mark.parametrize("lengths", [(150, 150), (100, 60), (280, 230)])
def test_linked_pair_is_aligned_as_two_mates(filter_reads, references, link, lengths):
    inserts = list(extract_region(references, "V3-V4").iter_strings())
    reads = filter_reads(
        alternate_strands([link_mates(item, *lengths, link) for item in inserts])
    ).sequences
    rows = np.arange(len(references))
    self_alignments = align_pairs(reads, references, rows, rows)
    assert (self_alignments.identity == 1).all()
    assert (self_alignments.coverage == 1).all()
    assert (
        self_alignments.query_stop - self_alignments.query_start - self_alignments.ambiguous_columns
        == sum(lengths)
    ).all()
    intervals = zip(
        references.iter_strings(),
        self_alignments.target_start,
        self_alignments.target_stop,
        strict=True,
    )
    assert [reference[start:stop] for reference, start, stop in intervals] == inserts

    other_rows = np.roll(rows, 1)
    mates = (
        [insert[: lengths[0]] for insert in inserts],
        [insert[-lengths[1] :] for insert in inserts],
    )
    mate_alignments = [
        align_globally(pack_sequences(*mate), references, rows, other_rows) for mate in mates
    ]
    pair_alignments = align_pairs(reads, references, rows, other_rows)
    both_aligned = np.all(
        [(item.coverage > 0.8) & (item.identity > 0.65) for item in mate_alignments], axis=0
    )
    assert np.array_equal(
        pair_alignments.matches[both_aligned],
        (mate_alignments[0].matches + mate_alignments[1].matches)[both_aligned],
    )


def test_overlapping_mates_score_like_merged_read(filter_reads, references):
    inserts = list(extract_region(references, "V3-V4").iter_strings())
    pairs = filter_reads([link_mates(insert, 280, 250) for insert in inserts])
    assert (pairs.sequences.lengths == 540).all()
    assert np.abs(pairs.filter_result.score - filter_reads(inserts).filter_result.score).max() < 0.1


def test_uncalled_base_is_not_treated_as_linker(references):
    reads = pack_sequences(
        *(read[:99] + "N" + read[100:] for read in extract_region(references, "V4").iter_strings())
    )
    rows = np.arange(len(references))
    assert np.array_equal(
        align_pairs(reads, references, rows, rows), align_globally(reads, references, rows, rows)
    )


def test_linked_pairs_cluster_with_merged_and_single_reads(genes):
    insert, other_insert = extract_region(genes.take(np.array([0, 60])), "V3-V4").iter_strings()
    reads = [link_mates(insert, 150, 150), link_mates(other_insert, 150, 150)]
    reads += [
        mutate_sequence(insert, 3),
        link_mates(mutate_sequence(insert, 3), 160, 130),
        insert[:150],
        other_insert[-140:],
    ]
    reads += [insert[:150] + "N" * 10 + other_insert[-150:]]
    assert list(assign_centroids(pack_sequences(*reads), 0.97, CPU)) == [0, 1, 0, 0, 0, 1, 6]
    assert list(assign_centroids(pack_sequences(insert, reads[0]), 0.97, CPU)) == [0, 0]


@pytest.mark.parametrize(
    ("region", "copies", "spacer", "rate", "rotated"),
    [
        (None, 6, 60, 0.02, False),
        (None, 2, 0, 0.05, False),
        (None, 12, 200, 0.06, True),
        (None, 3, 60, 0.03, True),
        ("V4", 5, 40, 0.03, False),
        ("V3-V4", 25, 60, 0.04, True),
    ],
)
def test_concatemer_is_trimmed_to_one_copy(
    filter_reads, references, region, copies, spacer, rate, rotated
):
    rng = np.random.default_rng(0)
    monomers = take_first(extract_region(references, region) if region else references, 12)
    reads = [
        "".join(
            add_sequencing_errors(monomer, rate, rng) + generate_random_dna(spacer, rng)
            for _ in range(copies)
        )
        for monomer in monomers.iter_strings()
    ]
    if rotated:
        reads = [read[rng.integers(100, len(read) // copies) :] for read in reads]
    trimmed, rows = filter_reads(alternate_strands(reads)).sequences, np.arange(len(monomers))
    assert len(trimmed) == len(monomers)
    self_alignments = align_pairs(trimmed, monomers, rows, rows)
    is_complete = (np.abs(trimmed.lengths / monomers.lengths - 1) < 0.15) & (
        self_alignments.coverage > 0.95
    )
    assert (is_complete & (self_alignments.identity > 1 - rate - 0.03)).mean() > 0.9


def test_non_16s_concatemer_is_trimmed_to_first_copy():
    rng = np.random.default_rng(0)
    marker = pack_sequences(
        *(mutate_sequence(generate_random_dna(600), 30, seed) for seed in range(30))
    )
    monomer = next(marker.iter_strings())
    read = "".join(add_sequencing_errors(monomer, 0.02, rng) for _ in range(4))
    filter_result = MarkerFilter.fit(marker, rng).filter_sequences(pack_sequences(read))
    assert filter_result.status[0] == PASSED
    assert (filter_result.start[0], filter_result.stop[0]) == pytest.approx((0, 600), abs=25)


def test_sequence_with_short_duplication_is_not_trimmed(filter_reads, references):
    sequences = [reference[:800] + reference[680:] for reference in references.iter_strings()]
    assert filter_reads(sequences).sequences.lengths.min() > 1400


def test_foldback_read_is_trimmed_to_one_strand(filter_reads, references):
    reads = extract_region(references, "V3-V4")
    trimmed = filter_reads(
        [read + reverse_complement(read) for read in reads.iter_strings()]
    ).sequences
    assert np.abs(trimmed.lengths - reads.lengths).max() < 20


def test_unprocessed_reads_get_same_hits_and_taxonomy_as_clean_reads(
    encoder, genes, taxa, references
):
    reference = Reference.from_sequences(genes, taxa, encoder, 0, CPU)
    inserts, reads_with_primers = simulate_amplicons(references, "341F", "805R")
    rng = np.random.default_rng(0)
    reads_with_adapters = [
        NEXTERA[0] + read + reverse_complement(NEXTERA[1]) for read in reads_with_primers
    ]
    pairs = [link_mates(read, 200, 180) for read in reads_with_adapters]
    concatemers = [
        "".join(add_sequencing_errors(read, 0.01, rng) for _ in range(5))
        for read in reads_with_adapters
    ]

    def classify_reads(reads):
        return classify_sequences(
            pack_sequences(*alternate_strands(reads)), encoder, reference, CPU
        ).to_taxonomy_frame(0.65)["Taxon"]

    expected_taxa = classify_reads(inserts)
    assert expected_taxa.str.count(";").eq(5).mean() > 0.9
    assert classify_reads(reads_with_adapters).equals(expected_taxa)
    assert (classify_reads(pairs) == expected_taxa).mean() > 0.9
    assert (classify_reads(concatemers) == expected_taxa).mean() > 0.9

    queries = pack_sequences(*pairs)
    hits = search_references(
        queries,
        FilteredSequences.from_sequences(queries, encoder, 0, CPU),
        reference.records,
        1,
        0.75,
        32,
        CPU,
    )
    head_length, tail_length = len(NEXTERA[0]) + 17, len(NEXTERA[1]) + 21
    expected = {"pident": 100, "length": 380 - head_length - tail_length, "qstart": head_length + 1}
    assert hits[list(expected)].drop_duplicates().to_dict("records") == [expected]


def test_read_too_long_to_align_is_excluded(encoder, genes):
    marker_filter = encoder.required_calibration.marker_filter
    permissive_filter = replace(marker_filter, max_length=20_000, threshold=0)
    encoder = replace(
        encoder, calibration=replace(encoder.required_calibration, marker_filter=permissive_filter)
    )
    reference = next(genes.iter_strings())
    assert list(
        FilteredSequences.from_sequences(
            pack_sequences(reference + generate_random_dna(7000), reference), encoder, 0, CPU
        ).input_indices
    ) == [1]
    with pytest.raises(ValueError, match="up to 8,000 bases"):
        FilteredSequences.from_sequences(
            pack_sequences(reference + generate_random_dna(7000)), encoder, 0, CPU
        )


@given(st.data())
def test_random_chimeras_are_filtered_and_aligned_within_bounds(encoder, genes, data):
    reference = next(genes.iter_strings())
    oligos = [*NEXTERA, FORWARD_PRIMERS["515F"], reverse_complement(REVERSE_PRIMERS["806R"])]
    subsequences = st.builds(
        lambda start, length: reference[start : start + length],
        st.integers(0, 1400),
        st.integers(0, 500),
    )
    segment = st.sampled_from([*oligos, "N", "N" * 10, "G" * 20, reference[520:770]]) | subsequences
    chimeras = st.lists(segment | segment.map(reverse_complement), max_size=7).map("".join)
    reads = pack_sequences(*data.draw(st.lists(chimeras, min_size=1, max_size=4)))
    for keep_primers in (True, False):
        filter_result = encoder.required_calibration.marker_filter.filter_sequences(
            reads, keep_primers
        )
        assert ((filter_result.start >= 0) & (filter_result.start <= filter_result.stop)).all()
        assert (filter_result.stop <= reads.lengths).all()
        assert ((filter_result.score >= 0) & (filter_result.score <= 1)).all()
    rows = np.arange(len(reads))
    alignments = align_pairs(reads, reads, rows, rows[::-1].copy())
    assert (alignments.matches <= alignments.columns).all()
    assert (alignments.query_stop <= reads.lengths).all()
    assert (alignments.target_stop <= reads.lengths[::-1]).all()
