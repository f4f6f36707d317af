"""Harmonizing studies, beside closed-reference picking and genus tables."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import mannwhitneyu, spearmanr

from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.harmonization.harmonize import HarmonizationResult, harmonize
from q2_seqembed.core.harmonization.merged_table import MergedTable, StudyTable
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequences.counts import Counts, sum_columns, to_relative_abundances
from q2_seqembed.core.sequences.fasta import write_fasta
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.regions import extract_region
from q2_seqembed.core.sequences.taxonomy import get_taxon_name

from .data import list_cohort_names, load_gold_set, sample_greengenes_reads
from .harmonization_peers import (
    RUNTIME,
    assign_genera,
    build_picking_command,
    collapse_tables,
    collect_sequences,
    compute_weighted_unifrac,
    load_greengenes_tree,
    pick_closed_reference,
    read_tree,
)
from .harness import (
    QIIME_EXECUTABLE,
    SEQUENCE_TYPE,
    measure_command,
    measure_vsearch_identity,
    print_table,
    run_parts,
    save_artifact,
)
from .impurity import compute_impurity
from .pairs import (
    PairedStudies,
    compute_match_rate,
    drop_unpaired,
    get_paired_abundances,
    load_pair,
    load_table,
    load_tables,
    measure_agreement,
)

HMP = "pairs/hmp_v13", "pairs/hmp_v35"
ACNE = "pairs/acne_v13", "pairs/acne_v4"
V2, V3, V4, V67 = (f"multiregion/stool_ion_{name}" for name in ("v2", "v3", "v4", "v67"))


def harmonize_tables(
    tables: list[StudyTable], previous: HarmonizationResult | None = None
) -> HarmonizationResult:
    encoder = Encoder.get_or_bundled(None)
    merged = MergedTable.from_tables(tables, None, encoder, 0.1, RUNTIME)
    return harmonize(
        merged, Reference.load_bundled(), encoder, RUNTIME, previous and previous.assignments
    )


def get_assignments(result: HarmonizationResult, table: StudyTable) -> pd.DataFrame:
    inputs = result.assignments.inputs
    return inputs[inputs["table"] == table.name].set_index("input_feature")


def compute_max_impurity(
    result: HarmonizationResult, tables: list[StudyTable], groups: pd.Series | None = None
) -> float:
    """The worst table's impurity: of the harmonized features, or else of `groups`."""
    impurities = []
    for table in tables:
        asvs = get_assignments(result, table)
        table_groups = asvs["harmonized_feature"] if groups is None else groups
        impurities.append(compute_impurity(table, table_groups, asvs["region"]))
    return max(impurities)


def compare_tables(pair: PairedStudies) -> pd.DataFrame:
    """A row for each method. The peers' impurity is that of the paired samples."""
    result, paired_tables = harmonize_tables(pair.tables), drop_unpaired(pair).tables
    impurity = compute_max_impurity(result, pair.tables)
    methods = {"harmonized": (result.counts, read_tree(result.newick), impurity)}
    sequences = collect_sequences(paired_tables)
    for name, groups, tree in (
        ("genera", assign_genera(sequences), None),
        ("closed reference", pick_closed_reference(sequences), load_greengenes_tree()),
    ):
        impurity = compute_max_impurity(result, paired_tables, groups)
        methods[name] = collapse_tables(paired_tables, groups), tree, impurity
    read_count = sum(table.counts.matrix.sum() for table in paired_tables)
    rows = {}
    for name, (counts, tree, impurity) in methods.items():
        abundances = get_paired_abundances(pair, counts)
        rows[name] = measure_agreement(abundances) | {
            "impurity": impurity,
            "by UniFrac": compute_match_rate(compute_weighted_unifrac(abundances, tree))
            if tree
            else np.nan,
            "reads lost": 1
            - counts.matrix[counts.samples.isin(pair.sample_ids)].sum() / read_count,
        }
    return pd.DataFrame(rows).T


def benchmark_pairs() -> None:
    studies = {
        "HMP": HMP,
        "Syncom": ("pairs/syncom_v34", "pairs/syncom_v57"),
        "Acne": ACNE,
        "Simulated twins of ibd_zhou": ("twins/ibd_zhou_v12", "twins/ibd_zhou_v4"),
    }
    for name, directories in studies.items():
        print_table(name, compare_tables(load_pair(*directories)), 4)


def benchmark_multiregion() -> None:
    """No setting was chosen on these stools."""
    print_table("V2 and V4", compare_tables(load_pair(V2, V4)), 4)
    print_table("V2 and V6-V7", compare_tables(load_pair(V2, V67)), 4)
    tables = load_tables("multiregion")
    result = harmonize_tables(tables)
    row = measure_agreement(get_paired_abundances(load_pair(V2, V4), result.counts))
    row["impurity"] = compute_max_impurity(result, tables)
    print_table("All five regions, scored on V2 and V4", pd.DataFrame([row]), 4)


def benchmark_extension() -> None:
    """V2 and V4 extended with V3, beside a joint run of the three."""
    *old_tables, new_table = tables = [load_table(directory) for directory in (V2, V4, V3)]
    previous, joint = harmonize_tables(old_tables), harmonize_tables(tables)
    extended = harmonize_tables([new_table], previous)
    old_features = previous.assignments.inputs["harmonized_feature"]
    changed_count = (
        extended.assignments.inputs["harmonized_feature"][old_features.index] != old_features
    ).sum()
    rows = {}
    for directory in (V2, V4):
        pair = load_pair(directory, V3)
        for name, results in {"joint": [joint], "extended": [previous, extended]}.items():
            row = measure_agreement(
                get_paired_abundances(pair, *(result.counts for result in results))
            )
            rows[directory, name] = row | {"impurity": compute_max_impurity(results[-1], tables)}
    print_table(
        f"V3 against the others; {changed_count} old ASVs changed feature", pd.DataFrame(rows).T, 4
    )


def benchmark_extension_speed() -> None:
    """One cohort added to ever more others, in this process."""
    new_table = load_table("other_regions/ibs_labus_v35")
    harmonize_tables([new_table], harmonize_tables([load_table(V4)]))  # Compiles everything.
    rows = {}
    for cohort_count in (2, 21):
        tables = [load_table(f"studies/{name}") for name in list_cohort_names()[-cohort_count:]]
        times = [time.perf_counter()]
        previous = harmonize_tables(tables)
        times.append(time.perf_counter())
        harmonize_tables([new_table], previous)
        times.append(time.perf_counter())
        rows[f"{cohort_count} cohorts"] = len(previous.assignments.catalog.asvs), *np.diff(times)
    print_table("Seconds", pd.DataFrame(rows, ["old ASVs", "old cohorts", "extension"]).T, 1)


def benchmark_cohorts() -> None:
    """Each study's impurity, and the fraction of its reads that have a genus or a species."""
    table_sets = {
        "HMP": load_pair(*HMP).tables,
        "IBS": load_tables("studies", "ibs_*"),
        "Preterm": load_tables("preterm"),
        "Multiregion": load_tables("multiregion"),
    }
    for name, tables in table_sets.items():
        result, rows = harmonize_tables(tables), {}
        for table in tables:
            asvs = get_assignments(result, table).loc[table.counts.features]
            abundances = sum_columns(to_relative_abundances(table.counts.matrix)) / len(
                table.counts.samples
            )
            feature_taxa = result.taxonomy.loc[asvs["harmonized_feature"], "Taxon"]
            rows[table.name] = {"impurity": compute_max_impurity(result, [table])} | {
                f"{level} {prefix}": abundances @ taxa.str.contains(prefix).to_numpy()
                for prefix in ("g__", "s__")
                for level, taxa in (("ASV", asvs["Taxon"]), ("feature", feature_taxa))
            }
        summary = pd.DataFrame(rows).T
        print_table(name, pd.concat([summary, summary.agg(["min", "mean", "max"])]), 4)
        if name == "Preterm":
            _print_largest_features(result)


def _print_largest_features(result: HarmonizationResult) -> None:
    abundances, is_v4 = (
        to_relative_abundances(result.counts.matrix),
        result.counts.samples.str.contains("_v4:"),
    )
    by_region = {"V1-V2": abundances[~is_v4], "V4": abundances[is_v4]}
    means = pd.DataFrame(
        {name: sum_columns(rows) / rows.shape[0] for name, rows in by_region.items()}
    )
    means.index = (
        result.taxonomy["Taxon"].map(get_taxon_name)
        + " | "
        + result.taxonomy["Most Likely Species"]
    )
    print_table("The largest features", means[means.max(axis=1) >= 0.005], 4)


def benchmark_truncation() -> None:
    """Random halves of one cohort, of which one is truncated. No feature should differ."""
    rows = {}
    for name, length in (
        ("crc_baxter", 100),
        ("ibd_zhou", 100),
        ("hiv_lozupone", 120),
        ("ibs_pozuelo_v4", 150),
        ("ibs_liu_v34", 250),
    ):
        table = load_table(f"studies/{name}")
        counts, sequences = table.counts, table.sequences
        is_cut = np.random.default_rng(0).permutation(len(counts.samples)) % 2 == 0
        truncated = sequences.take(
            np.arange(len(sequences)), stops=sequences.lengths.clip(max=length)
        )
        halves = [
            StudyTable(
                half, Counts(counts.matrix[mask], counts.samples[mask], counts.features), asvs
            )
            for half, mask, asvs in (("whole", ~is_cut, sequences), ("cut", is_cut, truncated))
        ]
        result = harmonize_tables(halves)
        abundances = to_relative_abundances(result.counts.matrix)
        abundances = abundances[:, abundances.getnnz(axis=0) >= 0.1 * len(is_cut)].toarray()
        p_values = np.sort(mannwhitneyu(*np.split(abundances, [(~is_cut).sum()]))[1])
        is_below = p_values <= 0.05 * np.arange(1, len(p_values) + 1) / len(p_values)
        rows[f"{name}, {length} bases"] = {
            "features tested": len(p_values),
            "false discoveries": np.flatnonzero(is_below).max(initial=-1) + 1,
            "impurity": compute_max_impurity(result, halves),
        }
    print_table("Truncated halves", pd.DataFrame(rows).T, 4)


def benchmark_missed() -> None:
    result = harmonize_tables([load_table(directory) for directory in ACNE])
    dropouts = result.assignments.comparison.missed
    names = result.taxonomy.loc[dropouts["feature"], "Taxon"].map(get_taxon_name).to_numpy()
    print_table("Missed in the acne pairs", dropouts.assign(feature=names), 4)


def benchmark_populations() -> None:
    """Two simulated studies of close relatives, in which every species differs in abundance."""
    sequences, lineages = load_gold_set()
    genera = lineages.str.split("; ").str[-1]
    genera = genera[genera.isin(genera.value_counts().index[:15])]
    usable_ids = set(extract_region(sequences, "V4").ids) & set(
        extract_region(sequences, "V1-V2").ids
    )
    selected_ids = genera[genera.index.isin(usable_ids)].groupby(genera).head(12).index
    sequences, regions = sequences.take(np.isin(sequences.ids, selected_ids)), ("V1-V2", "V4")
    amplicons = [extract_region(sequences, region) for region in regions]
    edits = [
        (1 - measure_vsearch_identity(asvs)[0]) * np.median(asvs.lengths) for asvs in amplicons
    ]
    first, second = np.triu_indices(len(selected_ids), 1)
    rng, ids = np.random.default_rng(0), amplicons[0].ids
    log_means, is_present = rng.normal(0, 1.5, len(ids)), rng.random((2, len(ids))) > 0.25
    tables = []
    for region, asvs, mask in zip(regions, amplicons, is_present, strict=True):
        counts = np.ceil(100 * np.exp(log_means + rng.normal(0, 1.2, len(ids))))[None, mask]
        matrix, sample_ids = (
            sparse.csr_matrix(counts.repeat(50, axis=0)),
            [f"{region}-{n}" for n in range(50)],
        )
        asvs = Sequences(region + asvs.ids, asvs.codes, asvs.offsets).take(mask)
        tables.append(StudyTable(region, Counts.from_matrix(matrix, sample_ids, asvs.ids), asvs))
    inputs = harmonize_tables(tables).assignments.inputs
    groupings = {
        "harmonized": inputs.set_index("input_feature")["harmonized_feature"],
        "genera": assign_genera(collect_sequences(tables)),
        "closed reference": pick_closed_reference(collect_sequences(tables)),
    }
    rows, is_distinct, taxon_count = {}, np.minimum(*edits) >= 3, is_present.any(axis=0).sum()
    for name, groups in groupings.items():
        by_region = [groups.reindex(region + ids).to_numpy() for region in regions]
        is_merged = np.any([a[first] == b[second] for a in by_region for b in by_region], axis=0)
        merged_taxa = np.union1d(first[is_merged & is_distinct], second[is_merged & is_distinct])
        rows[name] = {
            "split by region": np.not_equal(*by_region)[is_present.all(axis=0)].mean(),
            "merged with a distinct one": len(merged_taxa) / taxon_count,
            "features": groups.nunique(),
        }
    print_table(f"{taxon_count} taxa", pd.DataFrame(rows).T)


def benchmark_one_region() -> None:
    """What a study loses when it is harmonized alone."""
    rows = {}
    for directory in (
        "studies/ibd_gevers",
        "studies/crc_baxter",
        "habitats/oral_sites_v34",
        "habitats/soil_ph_v4",
    ):
        comparison = harmonize_tables([load_table(directory)]).assignments.comparison
        rows[directory] = comparison.batches.iloc[0].filter(regex="features|effective")
        rows[directory]["near"] = comparison.amplicons["near"].iloc[0]
    print_table("One study", pd.DataFrame(rows).T, 2)


def benchmark_tree() -> None:
    """Distances along the tree against VSEARCH's identity, for 150 random whole genes."""
    table_sets = {
        "HMP pairs": drop_unpaired(load_pair(*HMP)).tables,
        "gut cohorts": [load_table(f"studies/{name}") for name in list_cohort_names()],
        "soil": [load_table("habitats/soil_ph_v4")],
    }
    rows = {}
    for name, tables in table_sets.items():
        result = harmonize_tables(tables)
        reference_indices = np.flatnonzero(result.assignments.outputs["gene"] != "")
        sequences = result.sequences.take(
            np.random.default_rng(0).permutation(reference_indices)[:150]
        )
        distances = (
            read_tree(result.newick).tip_tip_distances(list(sequences.ids)).filter(sequences.ids)
        )
        correlation = spearmanr(
            distances.condensed_form(), 1 - measure_vsearch_identity(sequences)[0]
        )[0]
        rows[name] = {"tips": len(result.sequences), "Spearman": correlation}
    print_table("The tree", pd.DataFrame(rows).T)


def build_harmonize_command(tables: list[StudyTable], directory: Path) -> list[object]:
    """harmonize-studies, once the tables are saved in `directory`."""
    counts, sequences = [], []
    for table in tables:
        path = directory / f"{table.name}-table.qza"
        counts.append(save_artifact(path, "FeatureTable[Frequency]", table.counts))
        sequences.append(
            save_artifact(directory / f"{table.name}.qza", SEQUENCE_TYPE, table.sequences)
        )
    return [
        *(QIIME_EXECUTABLE, "seqembed", "harmonize-studies", "--i-tables", *counts),
        *("--i-sequences", *sequences, "--output-dir", directory / "results"),
    ]


def benchmark_speed() -> None:
    """All gut cohorts. VSEARCH runs bare, on the distinct sequences, and only picks the OTUs."""
    tables = [load_table(f"studies/{name}") for name in list_cohort_names()]
    sequences = collect_sequences(tables)
    harmonize_tables(tables)  # So that nothing is left to compile.
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_fasta(sequences, directory / "reads.fasta")
        costs = {
            "harmonize-studies": measure_command(*build_harmonize_command(tables, directory)),
            "VSEARCH, one strand": measure_command(*build_picking_command(directory, "plus")),
        }
    table = pd.DataFrame(list(costs.values()), list(costs))
    print_table(f"{len(tables)} cohorts, {len(sequences):,} sequences", table, 1)


def benchmark_scale() -> None:
    """Two regions of Greengenes' genes, with substitutions, and 200 features a sample."""
    costs = {}
    for feature_count, sample_count in ((50_000, 2_000), (500_000, 20_000)):
        rng, tables = np.random.default_rng(0), []
        for region in ("V4", "V3-V4"):
            reads = sample_greengenes_reads(feature_count // 2, region)
            rows = np.arange(sample_count // 2).repeat(200)
            columns = np.resize(rng.permutation(len(reads)), len(rows))
            matrix = sparse.csr_matrix((np.ceil(rng.lognormal(3, 1.5, len(rows))), (rows, columns)))
            ids = [f"{region}-{number}" for number in range(sample_count // 2)]
            tables.append(StudyTable(region, Counts.from_matrix(matrix, ids, reads.ids), reads))
        with tempfile.TemporaryDirectory() as directory:
            costs[f"{feature_count:,} by {sample_count:,}"] = measure_command(
                *build_harmonize_command(tables, Path(directory))
            )
    print_table("Features by samples", pd.DataFrame(list(costs.values()), list(costs)), 0)


if __name__ == "__main__":
    run_parts(
        benchmark_pairs,
        benchmark_multiregion,
        benchmark_extension,
        benchmark_extension_speed,
        benchmark_cohorts,
        benchmark_truncation,
        benchmark_missed,
        benchmark_populations,
        benchmark_one_region,
        benchmark_tree,
        benchmark_speed,
        benchmark_scale,
    )
