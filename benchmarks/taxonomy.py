"""Accuracy of taxonomic classification, compared with SINTAX and classify-sklearn.

The references without the queries, and the other tools' predictions, are cached in build/taxonomy.
"""

from collections.abc import Callable
from functools import reduce

import biom
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from q2_seqembed.core.alignment.exact import align_pairs
from q2_seqembed.core.search.classification import DEFAULT_CONFIDENCE, classify_sequences
from q2_seqembed.core.search.reference import Reference
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.taxonomy import Taxonomy, get_taxon_name

from . import held_out
from .data import REPOSITORY_ROOT, read_gzipped_fasta, require_data_path
from .harness import print_table, run_parts
from .held_out import CACHE_DIRECTORY, ENCODER, REGIONS, RUNTIME, ReferenceSplit, extract_amplicons
from .taxonomy_peers import classify_with_naive_bayes, classify_with_sintax

GENUS, SPECIES = 5, 6
SEQEMBED = "seqembed"
SINTAX = "SINTAX"
SKLEARN_FULL_LENGTH = "sklearn, whole"
SKLEARN_REGION = "sklearn, region"
DEFAULT_THRESHOLDS = {
    SEQEMBED: DEFAULT_CONFIDENCE,
    SINTAX: 0.8,
    SKLEARN_FULL_LENGTH: 0.7,
    SKLEARN_REGION: 0.7,
}
ERROR_PERCENTAGES = (1, 2, 3, 5)

# The mock communities' compositions use 2013 names. These are their strains' current genera.
RENAMED_GENERA = {
    "Actinomyces": "Schaalia",
    "Bacteroides": "Phocaeicola",
    "Burkholderia": "Paraburkholderia",
    "Clostridium": "Acetivibrio Enterocloster Hungatella",
    "Desulfovibrio": "Nitratidesulfovibrio",
    "Erwinia": "Dickeya",
    "Pelodictyon": "Chlorobium",
    "Prevotella": "Segatella",
    "Propionibacterium": "Cutibacterium",
    "Rhodobacter": "Cereibacter",
    "Sulfolobus": "Sulfurisphaera",
    "[Eubacterium]": "Holdemanella Amedibacillus Faecalitalea",
    "[Ruminococcus]": "Mediterraneibacter",
}


def pool_regions(sequences: Sequences) -> Sequences:
    """Return the amplicons of all `REGIONS`, with ids of the form `region:sequence_id`."""
    reads_by_region = {region: extract_amplicons(sequences, region) for region in REGIONS}
    renamed = (
        Sequences(f"{region}:" + reads.ids, reads.codes, reads.offsets)
        for region, reads in reads_by_region.items()
    )
    return reduce(Sequences.concatenate, renamed)


def load_or_compute(name: str, compute_table: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    """Return the cached table `name`, calling `compute_table` first if it is missing."""
    if not (path := CACHE_DIRECTORY / f"{name}.tsv").exists():
        compute_table().to_csv(path, sep="\t")
    return pd.read_csv(path, sep="\t", index_col=0, float_precision="round_trip")


def predict_genera(split: ReferenceSplit) -> pd.DataFrame:
    """Return a row per tool and read: its region, confidence and whether it is correct."""
    reads, genera = (
        pool_regions(split.queries),
        Taxonomy.from_lineages(split.taxa).get_lineages_at("genus"),
    )
    index = pd.Index(reads.ids)
    regions, source_ids = (index.str.split(":", n=1).str[field] for field in (0, 1))
    classification = classify_sequences(reads, ENCODER, split.reference, RUNTIME)

    def predict_by_region() -> pd.DataFrame:
        return pd.concat(
            classify_with_naive_bayes(
                reads.take(regions == region),
                extract_amplicons(split.curated_references, region),
                genera,
            )
            for region in REGIONS[:-1]
        )

    predictions = {
        SEQEMBED: pd.DataFrame(
            {
                "genus": classification.lineages[:, GENUS],
                "confidence": classification.confidences[:, GENUS],
            },
            index,
        ),
        SINTAX: load_or_compute(
            f"{split.name}-sintax",
            lambda: classify_with_sintax(reads, split.curated_references, genera),
        ),
        SKLEARN_FULL_LENGTH: load_or_compute(
            f"{split.name}-whole",
            lambda: classify_with_naive_bayes(reads, split.curated_references, genera),
        ),
        SKLEARN_REGION: load_or_compute(f"{split.name}-regional", predict_by_region),
    }
    expected_genera = genera[source_ids].set_axis(index)
    table = pd.concat(
        pd.DataFrame({"tool": tool, "region": regions}, index).assign(
            present=expected_genera.isin(genera[split.curated_references.ids]),
            right=tool_predictions["genus"].reindex(index) == expected_genera,
            confidence=tool_predictions["confidence"].reindex(index, fill_value=0),
        )
        for tool, tool_predictions in predictions.items()
    )
    return table[(table["tool"] != SKLEARN_REGION) | (table["region"] != "whole")]


def compute_accuracy_curve(predictions: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the percentages of reads classified wrongly and correctly, by falling threshold."""
    is_correct_by_confidence = predictions[predictions["confidence"] > 0].groupby("confidence")[
        "right"
    ]
    counts = (
        (is_correct_by_confidence.size() - is_correct_by_confidence.sum())[::-1],
        is_correct_by_confidence.sum()[::-1],
    )
    error_percent, correct_percent = (
        100 * np.append(0, count.cumsum()) / len(predictions) for count in counts
    )
    return error_percent, correct_percent


def score_genera(predictions: pd.DataFrame, threshold: float) -> dict[str, float]:
    is_classified = predictions["confidence"] >= threshold
    return {
        **{
            f"right at {error_percent}% wrong": np.interp(
                error_percent, *compute_accuracy_curve(predictions)
            )
            for error_percent in ERROR_PERCENTAGES
        },
        "default: right": 100 * (is_classified & predictions["right"]).mean(),
        "wrong": 100 * (is_classified & ~predictions["right"]).mean(),
        "absent named": 100 * is_classified[~predictions["present"]].mean(),
        "absent": 100 * (~predictions["present"]).mean(),
        "reads": len(predictions),
    }


def compute_calibration(predictions: pd.DataFrame) -> pd.DataFrame:
    bins = predictions.groupby(
        pd.cut(predictions["confidence"], [0, 0.3, 0.5, 0.65, 0.8, 0.9, 0.97, 1])
    )
    return bins[["confidence", "right"]].mean().assign(reads=bins.size())


def benchmark_genus() -> None:
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    panels = figure.subplots(2, len(REGIONS), sharex=True, sharey=True)
    splits = {"Bundled": held_out.build_bundled_split(), "RDP 19": held_out.build_rdp_split()}
    for panel_row, (title, split) in zip(panels, splits.items(), strict=True):
        predictions, scores = predict_genera(split), {}
        for (region, tool), group in predictions.groupby(["region", "tool"], sort=False):
            scores[region, tool] = tool_scores = score_genera(group, DEFAULT_THRESHOLDS[tool])
            panel = panel_row[REGIONS.index(region)]
            color = f"C{list(DEFAULT_THRESHOLDS).index(tool)}"
            panel.plot(*compute_accuracy_curve(group), color=color, label=tool)
            panel.plot(tool_scores["wrong"], tool_scores["default: right"], "o", color=color)
            panel.set(title=f"{title}, {region}", xlim=(0, 10), ylim=(50, 95))
        print_table(f"{title}: genus, % of all reads", pd.DataFrame(scores).T.sort_index(), 1)
        print_table(
            f"{title}: calibration at genus",
            compute_calibration(predictions[predictions["tool"] == SEQEMBED]),
        )
    panels[1, 2].legend(loc="lower right")
    figure.supxlabel("Reads with a wrong genus, %. A dot is the tool's default threshold")
    figure.supylabel("Reads with the right genus, %")
    figure.savefig(REPOSITORY_ROOT / "docs" / "benchmarks" / "taxonomy.png", dpi=90)


def parse_species_list(lineage: str) -> set[str]:
    """Return the species in a label such as `Escherichia coli/Shigella flexneri/sonnei`."""
    species_names, genus_name = set(), ""
    for entry in get_taxon_name(lineage).split("/"):
        genus_name = entry.rpartition(" ")[0] or genus_name
        species_names.add(f"{genus_name} {entry.rpartition(' ')[2]}")
    return species_names


def find_ids_with_conspecific(split: ReferenceSplit, sequences: Sequences) -> np.ndarray:
    """Return the ids with a reference of their species at 98.7% identity and 80% coverage."""
    query_table, reference_table = (
        pd.DataFrame({"species": split.taxa[subset.ids].to_numpy(), "row": np.arange(len(subset))})
        for subset in (sequences, split.curated_references)
    )
    pairs = query_table.merge(reference_table, on="species").sort_values("row_x")
    query_indices = pairs["row_x"].to_numpy()
    alignments = align_pairs(
        sequences, split.curated_references, query_indices, pairs["row_y"].to_numpy()
    )
    return sequences.ids[
        query_indices[
            (alignments.identity >= 0.987)
            & (alignments.columns >= 0.8 * sequences.lengths[query_indices])
        ]
    ]


def predict_species(split: ReferenceSplit, sequences: Sequences) -> pd.DataFrame:
    reads = pool_regions(sequences)
    classification = classify_sequences(reads, ENCODER, split.reference, RUNTIME)
    regions, source_ids = (classification.ids.str.split(":", n=1).str[field] for field in (0, 1))
    expected_lineages = split.taxa[source_ids]
    species_lists = list(map(parse_species_list, classification.lineages[:, SPECIES]))
    return pd.DataFrame(
        {
            "region": regions,
            "present": expected_lineages.isin(split.taxa[split.curated_references.ids]).to_numpy(),
            "close": source_ids.isin(find_ids_with_conspecific(split, sequences)),
            "right": [
                get_taxon_name(lineage) in species_list
                for lineage, species_list in zip(expected_lineages, species_lists, strict=True)
            ],
            "listed": list(map(len, species_lists)),
            "confidence": classification.confidences[:, SPECIES],
        }
    )


def score_species(present: pd.DataFrame, absent: pd.DataFrame) -> dict[str, float]:
    classified = present[present["confidence"] >= DEFAULT_CONFIDENCE]
    return {
        "reads": len(present),
        "named": 100 * len(classified) / len(present),
        "contain it": 100 * classified["right"].mean(),
        "close reads": present["close"].sum(),
        "close: contain it": 100 * classified["right"][classified["close"]].mean(),
        "single": 100 * (classified["listed"] == 1).mean(),
        "mean list": classified["listed"].mean(),
        "absent reads": len(absent),
        "absent named": 100 * (absent["confidence"] >= DEFAULT_CONFIDENCE).mean(),
    }


def benchmark_species() -> None:
    split = held_out.build_bundled_split()
    sequences = split.queries.concatenate(split.strains)
    predictions = predict_species(split, sequences)
    scores = {
        region: score_species(group[group["present"]], group[~group["present"]])
        for region, group in [*predictions.groupby("region", sort=False), ("all", predictions)]
    }
    print_table("Species, %", pd.DataFrame(scores).T, 1)
    present, absent = predictions[predictions["present"]], predictions[~predictions["present"]]
    # The same prior as in the confidence model.
    mixed = pd.concat([present, absent.sample(len(present) * 7 // 93, random_state=0)])
    print_table("Calibration at species, 7% absent", compute_calibration(mixed))


def classify_study(directory: str) -> pd.DataFrame:
    """Return each feature's lineage from the bundled reference, and its percentage of reads."""
    table = biom.load_table(str(require_data_path(f"{directory}/table.biom")))
    read_counts = pd.Series(table.sum("observation"), table.ids("observation"))
    sequences = read_gzipped_fasta(require_data_path(f"{directory}/sequences.fasta.gz"))
    classified = classify_sequences(
        sequences, ENCODER, Reference.load_bundled(), RUNTIME
    ).to_taxonomy_frame(DEFAULT_CONFIDENCE)
    return classified.assign(reads=100 * read_counts / read_counts.sum())


def benchmark_real_reads() -> None:
    rows = {}
    for directory in (
        *("preterm/ptb_uab_v4", "pairs/hmp_v13", "studies/ibd_gevers"),
        *("habitats/oral_sites_v34", "habitats/ocean_fram_v45", "habitats/soil_ph_v4"),
    ):
        classified = classify_study(directory)
        rows[directory] = {
            rank: classified["reads"][classified["Taxon"].str.contains(f"{rank[0]}__")].sum()
            for rank in ("phylum", "family", "genus", "species")
        }
    print_table("Reads with a name, %", pd.DataFrame(rows).T, 1)


def benchmark_mocks() -> None:
    for directory in sorted(require_data_path("mocks").iterdir()):
        composition = pd.read_csv(directory / "expected-composition.tsv", sep="\t", index_col=0)
        abundant_taxa = composition.index[composition.max(axis=1) > 0.01].to_series()
        expected = set(
            Taxonomy.from_lineages(abundant_taxa)
            .get_lineages_at("genus")
            .dropna()
            .map(get_taxon_name)
        )
        classified = classify_study(f"mocks/{directory.name}")
        genera = set(
            Taxonomy.from_lineages(classified["Taxon"])
            .get_lineages_at("genus")
            .dropna()
            .map(get_taxon_name)
        )
        missing_genera = {
            genus_name
            for genus_name in expected
            if not genera & {genus_name, *RENAMED_GENERA.get(genus_name, "").split()}
        }
        print(
            f"{directory.name}: {len(expected - missing_genera)} of {len(expected)}; "
            f"missed {missing_genera or 0}"
        )


if __name__ == "__main__":
    run_parts(benchmark_genus, benchmark_species, benchmark_real_reads, benchmark_mocks)
