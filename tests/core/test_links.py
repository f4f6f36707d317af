import numpy as np
import pandas as pd

from q2_seqembed import harmonize
from q2_seqembed.core.sequences.regions import extract_region

from ..helpers import to_sequence_dict


def test_taxa_sharing_only_distant_reference_are_not_merged(genes, taxa):
    def build_table(region, offset):
        members = genes.take(np.flatnonzero(taxa[genes.ids].str.endswith("Bacteroides"))[offset::2])
        return pd.DataFrame(
            10, [region], sorted(set(extract_region(members, region).iter_strings()))
        )

    distant_references = to_sequence_dict(
        genes.take(taxa[genes.ids].str.endswith("Porphyromonas").to_numpy())
    )
    tables = [build_table("V4", 0), build_table("V1-V2", 1)]
    result = harmonize(tables, None, dict(list(distant_references.items())[:1]), taxa, threads=1)
    assert result.assignments["identity"].between(0.6, 0.9).all()
    assert (result.table > 0).sum().max() == 1
