"""The bundled encoder on the held-out gold set, compared with 6-mer counts."""

from functools import partial

import numpy as np
from scipy import stats

from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.base.vectors import normalize_rows
from q2_seqembed.core.encoders.embedding import encode_sequences
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.evaluation.region_matching import score_genus_matching
from q2_seqembed.core.sequences.kmers import extract_kmers
from q2_seqembed.core.sequences.regions import extract_region

from .data import load_gold_set
from .harness import measure_vsearch_identity, print_table


def main() -> None:
    runtime, (sequences, lineages) = Runtime(), load_gold_set()
    sample = sequences.take(np.random.default_rng(0).permutation(len(sequences))[:300])
    identity, pair_indices = measure_vsearch_identity(sample)[0], np.triu_indices(len(sample), 1)
    common_ids = np.intersect1d(*(extract_region(sequences, name).ids for name in ("V4", "V1-V2")))
    sequences = sequences.take(np.isin(sequences.ids, common_ids))
    embedders = {
        "Bundled": partial(
            encode_sequences, model=Encoder.get_or_bundled(None).model, runtime=runtime
        ),
        "6-mer counts": lambda reads: normalize_rows(
            extract_kmers(reads, 6).to_count_matrix(4**6).toarray()
        ),
    }
    for name, embed in embedders.items():
        vectors = embed(sample)
        spearman = stats.spearmanr((vectors @ vectors.T)[pair_indices], identity)[0]
        table = score_genus_matching(sequences, embed(sequences), lineages, embed, runtime)
        table["Against"] = table["Against"].mask(table["Against"] == table["Read"], "same region")
        title = (
            f"{name}: Spearman with VSEARCH {spearman:.3f}. Genus matching among "
            f"{len(sequences):,} genes"
        )
        print_table(title, table.pivot_table("Same genus", "Read", "Against"))


if __name__ == "__main__":
    main()
