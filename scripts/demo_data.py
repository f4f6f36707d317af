"""Write q2_seqembed/demo: gold-set sequences, trimmed to two regions, with simulated counts.

Run it from the repository's root as `python -m scripts.demo_data`.
"""

import hashlib
from pathlib import Path

import biom
import h5py
import numpy as np
import pandas as pd

from benchmarks.data import load_gold_set
from q2_seqembed.core.sequences.fasta import write_fasta
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.regions import extract_region

OUTPUT_DIRECTORY = Path("q2_seqembed/demo")
ENRICHED_GENERA = ["Fusobacterium", "Veillonella", "Streptococcus", "Enterococcus"]
DEPLETED_GENERA = ["Bifidobacterium", "Ruminococcus", "Prevotella"]
BACKGROUND_GENERA = [
    "Bacteroides", "Lactobacillus", "Clostridium", "Eubacterium", "Desulfovibrio", "Actinomyces",
    "Campylobacter", "Corynebacterium", "Porphyromonas", "Treponema", "Helicobacter", "Bacillus",
    "Staphylococcus", "Haemophilus", "Neisseria", "Pseudomonas", "Acinetobacter", "Selenomonas",
]  # fmt: skip


def select_references(rng: np.random.Generator) -> tuple[Sequences, pd.Series]:
    """Return up to six sequences per demo genus that span both regions, and the lineages."""
    references, lineages = load_gold_set()
    spanning_ids = set(extract_region(references, "V4").ids) & set(
        extract_region(references, "V1-V2").ids
    )
    lineages = lineages[lineages.index.isin(spanning_ids)].sample(
        frac=1, random_state=rng.bit_generator
    )
    genera = lineages.str.split("; ").str[-1]
    selected_ids = (
        genera[genera.isin(ENRICHED_GENERA + DEPLETED_GENERA + BACKGROUND_GENERA)]
        .groupby(genera)
        .head(6)
        .index
    )
    return references.take(np.isin(references.ids, selected_ids)), lineages


def write_study(
    study_name: str,
    reads: Sequences,
    mean_log_abundances: np.ndarray,
    effects: np.ndarray,
    subject_count: int,
    rng: np.random.Generator,
) -> None:
    """Simulate two visits per subject, with a primer bias per taxon, and write the study.

    `mean_log_abundances` and `effects`, the change per unit of inflammation, have shape (reads,).
    """
    is_case = np.arange(subject_count) % 2
    inflammation = is_case + rng.normal(0, 0.35, subject_count)
    subject_log_abundances = (
        mean_log_abundances
        + rng.normal(0, 0.5, len(reads))
        + rng.normal(0, 1.5, (subject_count, len(reads)))
    )
    subject_log_abundances += np.outer(inflammation, effects) - 30 * (
        rng.random(subject_log_abundances.shape) < 0.25
    )
    abundances = np.exp(
        subject_log_abundances.repeat(2, axis=0)
        + rng.normal(0, 0.7, (2 * subject_count, len(reads)))
    )
    counts = rng.multinomial(
        rng.integers(8000, 30_000, len(abundances)), abundances / abundances.sum(1)[:, None]
    )
    sample_ids = [
        f"{study_name}-{subject + 1:02}{visit}"
        for subject in range(subject_count)
        for visit in "ab"
    ]
    asvs = {hashlib.md5(read.encode()).hexdigest(): read for read in reads.iter_strings()}
    feature_ids = [hashlib.md5(read.encode()).hexdigest() for read in reads.iter_strings()]
    table = pd.DataFrame(counts.T, feature_ids, sample_ids).groupby(level=0).sum()
    metadata = {
        "diagnosis": np.where(is_case, "case", "control").repeat(2),
        "inflammation": (inflammation.repeat(2) * 10 + 20).round(1),
        "subject": [sample[:-1] for sample in sample_ids],
        "study": f"simulated-{study_name}",
    }
    pd.DataFrame(metadata, pd.Index(sample_ids, name="sample-id")).to_csv(
        OUTPUT_DIRECTORY / f"{study_name}-metadata.tsv", sep="\t"
    )
    write_fasta(Sequences.from_strings(asvs), OUTPUT_DIRECTORY / f"{study_name}-sequences.fasta")
    with h5py.File(OUTPUT_DIRECTORY / f"{study_name}-table.biom", "w") as file:
        biom.Table(table.to_numpy(), table.index, sample_ids).to_hdf5(
            file, "simulated by q2-seqembed"
        )


def main() -> None:
    rng = np.random.default_rng(0)
    references, lineages = select_references(rng)
    lineages = lineages.loc[references.ids].rename("Taxon").rename_axis("Feature ID")
    genera = lineages.str.split("; ").str[-1]
    effects = 1.0 * (
        genera.isin(ENRICHED_GENERA).to_numpy(int) - genera.isin(DEPLETED_GENERA).to_numpy(int)
    )
    mean_log_abundances = rng.normal(0, 1.3, len(references))
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    write_fasta(references, OUTPUT_DIRECTORY / "genes.fasta")
    lineages.to_csv(OUTPUT_DIRECTORY / "taxonomy.tsv", sep="\t")
    write_study("v4", extract_region(references, "V4"), mean_log_abundances, effects, 60, rng)
    write_study("v12", extract_region(references, "V1-V2"), mean_log_abundances, effects, 40, rng)


if __name__ == "__main__":
    main()
