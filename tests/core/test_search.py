import subprocess

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from q2_seqembed.core.alignment.exact import align_pairs, compute_pairwise_identity
from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders.embedding import embed_sequences
from q2_seqembed.core.search.classification import DEFAULT_CONFIDENCE, classify_sequences
from q2_seqembed.core.search.clustering import assign_centroids, cluster_table
from q2_seqembed.core.search.filtered_sequences import FilteredSequences
from q2_seqembed.core.search.hits import find_hits
from q2_seqembed.core.search.prefilter import ExcludedTargets, PruningCriteria, rank_by_shared_kmers
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.search.reference_sequences import ReferenceSequences
from q2_seqembed.core.search.reference_taxonomy import ReferenceTaxonomy
from q2_seqembed.core.search.search import search_references
from q2_seqembed.core.search.vectors import ReferenceVectors
from q2_seqembed.core.search.voting import VOTING_SHORTLIST, compute_votes
from q2_seqembed.core.sequences.fasta import write_fasta
from q2_seqembed.core.sequences.kmers import extract_kmers
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.regions import extract_region
from q2_seqembed.core.sequences.taxonomy import Taxonomy

from ..helpers import (
    CPU,
    generate_random_dna,
    mutate_sequence,
    needs_vsearch,
    pack_sequences,
    reverse_complement,
    take_first,
    to_count_frame,
    to_counts,
    to_sequence_dict,
)


@pytest.fixture(scope="module")
def filter_sequences(encoder):
    return lambda sequences: FilteredSequences.from_sequences(sequences, encoder, 0, CPU)


@pytest.fixture(scope="module")
def run_search(filter_sequences, encoder):
    def search_reference(queries, reference, top_k=1, runtime=CPU):
        references = ReferenceSequences.from_sequences(reference, encoder, 0, CPU)
        return search_references(
            queries, filter_sequences(queries), references, top_k, 0.75, 32, runtime
        )

    return search_reference


@pytest.fixture(scope="module")
def run_classification(encoder):
    def classify_queries(queries, reference, taxa, confidence=DEFAULT_CONFIDENCE):
        prepared = Reference.from_sequences(reference, taxa, encoder, 0, CPU)
        return classify_sequences(queries, encoder, prepared, CPU, 0).to_taxonomy_frame(confidence)

    return classify_queries


@pytest.mark.parametrize("region", ["V4", "V1-V2"])
def test_best_hit_matches_exhaustive_search(run_search, genes, region):
    indices = np.arange(len(genes))
    queries, reference = (
        extract_region(genes.take(indices[::3]), region),
        genes.take(indices % 3 > 0),
    )
    pairs = np.indices((len(queries), len(reference))).reshape(2, -1)
    alignments = align_pairs(queries, reference, *pairs)
    best_identities = (
        (alignments.identity * (alignments.columns >= 0.8 * queries.lengths[pairs[0]]))
        .reshape(len(queries), -1)
        .max(axis=1)
    )
    hits = run_search(queries, reference)
    assert (np.abs(hits["pident"] - 100 * best_identities) < 0.01).mean() > 0.97
    pd.testing.assert_frame_equal(hits, run_search(queries, reference, runtime=Runtime(3, "cpu")))


@pytest.mark.parametrize("reverse_query", [False, True])
@pytest.mark.parametrize("reverse_reference", [False, True])
def test_coordinates_refer_to_input_sequences(run_search, genes, reverse_query, reverse_reference):
    gene = next(genes.iter_strings())
    read, operon = (
        gene[520:760] + "G" * 40,
        generate_random_dna(500) + gene + generate_random_dna(900, 1),
    )
    read, operon = (
        reverse_complement(sequence) if is_reversed else sequence
        for sequence, is_reversed in ((read, reverse_query), (operon, reverse_reference))
    )
    (hit,) = run_search(pack_sequences(read), pack_sequences(operon)).itertuples()
    matched = operon[min(hit.sstart, hit.send) - 1 : max(hit.sstart, hit.send)]
    assert (hit.sstart > hit.send) == (reverse_query != reverse_reference)
    assert read[hit.qstart - 1 : hit.qend] == (
        reverse_complement(matched) if hit.sstart > hit.send else matched
    )
    assert (hit.pident, hit.mismatch, hit.gapopen) == (100, 0, 0)
    assert 230 < hit.length <= 240


def test_unmatched_queries_get_placeholder_rows(
    run_search, run_classification, genes, taxa, v4, v12
):
    queries = pack_sequences(
        generate_random_dna(200),
        next(v4.sequences.iter_strings()),
        next(v12.sequences.iter_strings()),
    )
    hits = run_search(queries, v4.sequences)
    assert list(hits["qseqid"]) == ["0", "1", "2"]
    assert list(hits["sseqid"]) == ["*", v4.sequences.ids[0], "*"]
    assert list(run_classification(queries, genes, taxa)["Taxon"] == "Unassigned") == [
        True,
        False,
        False,
    ]
    other_region_result = run_classification(
        take_first(v12.sequences, 2), extract_region(genes, "V7-V9"), taxa
    )
    assert list(other_region_result["Taxon"]) == ["Unassigned"] * 2


def test_ties_keep_reference_order_and_all_vote(run_search, genes, taxa):
    """The ties overflow the shortlist, and the majority genus comes last."""
    gene = next(genes.iter_strings())
    tied_references = {
        f"t{n:04}": mutate_sequence(gene[:400], 8, n) + gene[400:] for n in range(2500)
    }
    reference = Sequences.from_strings(
        tied_references | dict(list(to_sequence_dict(genes).items())[40:])
    )
    read = pack_sequences(gene[520:770])
    assert list(run_search(read, reference, 3)["sseqid"]) == ["t0000", "t0001", "t0002"]
    labels = ["Bacteria; P; C; O; F; " + ("Few" if n < 1200 else "Many") for n in range(2500)]
    taxonomy = ReferenceTaxonomy.from_lineages(
        pd.concat([taxa, pd.Series(labels, tied_references)]), reference.ids
    )
    votes = compute_votes(find_hits(read, reference, VOTING_SHORTLIST, CPU), taxonomy, np.ones(1))
    assert taxonomy.taxonomy.lineages[votes.nodes[0, -1]].endswith("Many")
    assert votes.hit_count[0, -1] == 1300


def test_reference_vectors_find_neighbors_and_reject_mismatch(encoder, genes):
    embeddings = embed_sequences(genes, encoder, CPU)
    references = ReferenceSequences.from_sequences(
        genes.take(np.arange(40, 0, -1)), encoder, 0, CPU
    )
    neighbor_indices = ReferenceVectors.from_embeddings(
        embeddings, references, encoder, CPU
    ).find_neighbors(references.sequences)
    assert (neighbor_indices[:, 0] == np.arange(40)).all()
    with pytest.raises(ValueError, match="not made from these reference reads"):
        ReferenceVectors.from_embeddings(
            embeddings,
            ReferenceSequences.from_sequences(extract_region(genes, "V4"), encoder, 0, CPU),
            encoder,
            CPU,
        )


def test_known_genera_are_classified_and_absent_genera_rarely(run_classification, genes, taxa):
    is_absent = taxa[genes.ids].str.endswith(("Enterococcus", "Helicobacter")).to_numpy()
    classified = run_classification(extract_region(genes, "V3-V4"), genes.take(~is_absent), taxa)
    is_correct = (classified["Taxon"] == taxa[classified.index]).to_numpy()
    assert is_correct[~is_absent].mean() > 0.95
    assert (classified["Taxon"][is_absent].str.count(";") == 5).mean() <= 0.3
    assert (classified["Taxon"][is_absent].str.count(";") >= 2).all()
    assert classified["Confidence"].between(DEFAULT_CONFIDENCE, 1).all()
    single_result = run_classification(
        take_first(extract_region(genes, "V3-V4"), 1), genes.take(~is_absent), taxa
    )
    pd.testing.assert_frame_equal(single_result, classified[:1], atol=1e-3)


def test_reference_with_one_sequence_per_genus_classifies_itself(run_classification, genes, taxa):
    one_per_genus = genes.take(~taxa[genes.ids].duplicated().to_numpy())
    for reference in (one_per_genus, take_first(one_per_genus, 2)):
        assert list(
            run_classification(extract_region(reference, "V4"), reference, taxa)["Taxon"]
        ) == list(taxa[reference.ids])


@pytest.mark.parametrize(
    ("lineage", "genus"),
    [
        ("k__B; p__P; c__C; o__O; f__F; g__G; s__", "k__B; p__P; c__C; o__O; f__F; g__G"),
        ("k__B; p__P; c__C; o__O; f__; g__; s__", None),
        ("k__B; p__P; c__C; o__; f__F; g__G", "k__B; p__P; c__C; o__; f__F; g__G"),
        (
            "D_0__B;D_1__P;D_2__C;D_3__O;D_4__F;D_5__G;D_6__S",
            "D_0__B;D_1__P;D_2__C;D_3__O;D_4__F;D_5__G",
        ),
        ("d__B;k__K;p__P;c__C;o__O;f__F;g__G;s__G s", "d__B;k__K;p__P;c__C;o__O;f__F;g__G"),
        ("k__Fungi;p__P;c__C;o__O;f__F;g__unidentified;s__x", None),
        ("B;P;C;O;F;G;", "B;P;C;O;F;G"),
        ("Root;B;P;C;O;F;G", "Root;B;P;C;O;F;G"),
        ("Unassigned", None),
    ],
)
def test_genus_is_parsed_from_each_taxonomy_format(lineage, genus):
    assert Taxonomy.from_lineages(pd.Series([lineage, "B; Q"])).get_lineages_at("genus")[0] == genus


def test_same_name_under_two_parents_gives_two_taxa():
    assert (
        Taxonomy.from_lineages(pd.Series(["B;P;uncultured", "B;Q;uncultured"]))
        .get_lineages_at("class")
        .nunique()
        == 2
    )
    with pytest.raises(ValueError, match="lacks 1 sequence .* 'b'"):
        Taxonomy.from_lineages(pd.Series(["B"], ["a"]), pd.Index(["a", "b"]))


@pytest.mark.parametrize("threshold", [0.9, 0.97, 1])
def test_clustering_matches_exhaustive_greedy_clustering(v4, threshold):
    reads = pack_sequences(
        *(mutate_sequence(read, n, n) for n in (0, 3, 5, 9) for read in v4.sequences.iter_strings())
    )
    identity, centroids, expected = compute_pairwise_identity(reads, CPU), [], []
    kmer_sets = [set(kmers) for kmers in extract_kmers(reads, 8).split_rows()]
    for index in range(len(reads)):
        matching_centroids = [
            centroid for centroid in centroids if identity[index, centroid] >= threshold
        ]
        expected.append(
            max(
                matching_centroids,
                key=lambda centroid: len(kmer_sets[index] & kmer_sets[centroid]),
                default=index,
            )
        )
        centroids += [index] * (not matching_centroids)
    assignments = assign_centroids(reads, threshold, CPU)
    assert (identity[np.arange(len(reads)), assignments] >= threshold).all()
    assert (assignments == expected).mean() > 0.98


def test_clustering_preserves_counts(filter_sequences, v4):
    read = next(v4.sequences.iter_strings())
    reads = {
        "rare": read,
        "host": generate_random_dna(200),
        "common": reverse_complement(mutate_sequence(read, 2)),
        "empty": "",
    }
    frame = pd.DataFrame([[1, 2, 30, 0], [4, 5, 0, 1]], ["s", "t"], list(reads))
    clustered = to_count_frame(
        cluster_table(
            to_counts(frame), filter_sequences(Sequences.from_strings(reads)).sequences, 0.97, CPU
        )
    )
    assert clustered.to_dict("list") == {"common": [31, 4], "host": [2, 5], "empty": [0, 1]}


def test_single_order_reference_leaves_unrelated_queries_unclassified(
    run_classification, genes, taxa
):
    lineages = taxa[genes.ids]
    reference = genes.take(lineages.str.contains("Lactobacillales").to_numpy())
    reads = extract_region(genes.take(~lineages.str.contains("Firmicutes").to_numpy()), "V4")
    assert (
        run_classification(reads, reference, taxa)["Taxon"].isin(["Unassigned", "Bacteria"]).mean()
        > 0.9
    )


def test_fragments_and_masked_references_are_not_hits(run_search, genes):
    gene, other = take_first(genes, 2).iter_strings()
    reference = {
        "fragment": gene[600:680],
        "masked": other[:450] + "N" * 400 + other[850:],
        "true": gene,
    }
    query = pack_sequences(gene[520:560] + mutate_sequence(gene[560:561], 1) + gene[561:770])
    assert list(run_search(query, Sequences.from_strings(reference), 3)["sseqid"]) == ["true"]


@pytest.mark.parametrize("relative", [False, True])
def test_shared_kmers_are_counted_exactly(genes, relative):
    rng = np.random.default_rng(0)
    indices = rng.integers(len(genes), size=600)
    targets = genes.sample_crops(indices, rng.integers(1, 1200, 600), rng).concatenate(
        pack_sequences("", "N" * 20)
    )
    queries = targets.take(np.arange(580, 602)).concatenate(take_first(genes, 3))
    groups, first_groups = rng.integers(9, size=len(targets)), rng.integers(9, size=len(queries))
    kmer_sets = [
        [set(kmers) for kmers in extract_kmers(sequences, 7).split_rows()]
        for sequences in (queries, targets)
    ]
    expected = np.float32(
        [
            [
                len(query_kmers & target_kmers)
                / (max(min(len(query_kmers), len(target_kmers)), 1) if relative else 1)
                for target_kmers in kmer_sets[1]
            ]
            for query_kmers in kmer_sets[0]
        ]
    )
    expected[(groups == first_groups[:, None]) | (groups == first_groups[:, None] + 1)] = 0
    order = np.argsort(-expected, kind="stable")[:, :40]
    expected_scores = np.take_along_axis(expected, order, axis=1)
    excluded = ExcludedTargets(groups, first_groups, first_groups + 1)
    for runtime in (CPU, Runtime(3)):
        target_indices, scores = rank_by_shared_kmers(
            queries, targets, 7, 40, runtime, excluded, relative=relative
        )
        assert np.array_equal(scores, expected_scores)
        assert np.array_equal(target_indices, np.where(expected_scores > 0, order, -1))


def test_pruning_keeps_all_required_targets(genes):
    rng = np.random.default_rng(0)
    indices = np.sort(rng.integers(len(genes), size=6000))
    targets = genes.sample_crops(indices, rng.integers(200, 1300, len(indices)), rng)
    queries = genes.sample_crops(indices[::100], rng.integers(20, 1300, 60), rng)
    score_margins = rng.random(len(queries)) / 5
    target_indices, scores = rank_by_shared_kmers(
        queries, targets, 7, len(targets), CPU, relative=True
    )
    pruned_indices, _ = rank_by_shared_kmers(
        queries, targets, 7, 6000, CPU, relative=True, pruning=PruningCriteria(9, score_margins)
    )
    is_required = (scores >= scores[:, :1] - score_margins[:, None]) | (np.arange(len(targets)) < 9)
    assert np.array_equal(pruned_indices[is_required], target_indices[is_required])
    assert (pruned_indices >= 0).mean() < 0.3


def test_hits_are_unique_and_independent_of_other_queries(run_search, genes):
    queries = pack_sequences(
        *(
            mutate_sequence(gene[500:800], 4 * n, n)
            for n, gene in enumerate(take_first(genes, 8).iter_strings())
        )
    )
    batch_hits = run_search(queries, genes, 40)
    assert not batch_hits.duplicated(["qseqid", "sseqid"]).any()
    single_hits = pd.concat(
        [run_search(queries.take(np.array([index])), genes, 40) for index in (0, 6)]
    )
    pd.testing.assert_frame_equal(
        single_hits.reset_index(drop=True),
        batch_hits[batch_hits["qseqid"].isin(["0", "6"])].reset_index(drop=True),
    )


@needs_vsearch
def test_mixed_region_clusters_match_vsearch(genes, tmp_path):
    amplicons = [
        read for region in ("V4", "V3-V4") for read in extract_region(genes, region).iter_strings()
    ]
    strings = [
        mutate_sequence(read, n, n)[: 150 if n == 1 else None]
        for read in amplicons
        for n in (0, 1, 6, 9)
    ]
    reads = pack_sequences(*np.random.default_rng(0).permutation(strings))
    write_fasta(reads, tmp_path / "reads.fasta")
    command = "vsearch --cluster_smallmem reads.fasta --usersort --id 0.97 --qmask none --uc out"
    subprocess.run(command.split(), cwd=tmp_path, capture_output=True, check=True)
    records = pd.read_csv(tmp_path / "out", sep="\t", header=None)
    vsearch_clusters = records[records[0] != "C"].sort_values(8)[1]
    assignments = assign_centroids(reads, 0.97, CPU)
    assert adjusted_rand_score(vsearch_clusters, assignments) > 0.97
    assert np.array_equal(assignments, assign_centroids(reads, 0.97, Runtime(3)))
