"""The two small studies that the examples use."""

from pathlib import Path

import pandas as pd

from ..core.sequences.fasta import read_fasta

_DEMO_DIRECTORY = Path(__file__).parents[1] / "demo"
_STUDY_NAMES = ("v4", "v12")


def load_demo(study: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Load a simulated study of real 16S sequences, for examples and trials.

    Parameters
    ----------
    study : {"v4", "v12"}
        The region that it sequenced. The two share no sequence and no subject.

    Returns
    -------
    counts : pandas.DataFrame
        Samples by features, which are named by their sequences.
    metadata : pandas.DataFrame
        A row for each of those samples.

    Examples
    --------
    >>> from q2_seqembed import load_demo
    >>> counts, metadata = load_demo("v4")
    >>> len(counts), len(metadata)
    (120, 120)
    """
    import biom

    if study not in _STUDY_NAMES:
        raise ValueError(f"study is {study!r}. Expected one of {', '.join(_STUDY_NAMES)}.")
    table = biom.load_table(str(_DEMO_DIRECTORY / f"{study}-table.biom"))
    sequences = read_fasta(_DEMO_DIRECTORY / f"{study}-sequences.fasta")
    sequences_by_id = dict(zip(sequences.ids, sequences.iter_strings(), strict=True))
    metadata = pd.read_csv(_DEMO_DIRECTORY / f"{study}-metadata.tsv", sep="\t", index_col=0)
    counts = pd.DataFrame(
        table.matrix_data.T.toarray().astype(int),
        pd.Index(table.ids(), name=metadata.index.name),
        [sequences_by_id[feature_id] for feature_id in table.ids("observation")],
    )
    return counts, metadata.loc[counts.index]
