"""Embedding and taxonomic classification of sequences."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ..core.encoders import embedding
from ..core.encoders.embedding import MIN_PASSING
from ..core.search.classification import DEFAULT_CONFIDENCE, classify_hits
from ..core.search.filtered_sequences import FilteredSequences
from .ids import restore_ids
from .inputs import (
    PathName,
    SequencesLike,
    TaxonomyLike,
    read_encoder,
    read_reference,
    read_runtime,
    read_sequences,
    require_fraction,
)


def embed_sequences(
    sequences: SequencesLike,
    *,
    encoder: PathName | None = None,
    min_passing: float = MIN_PASSING,
    threads: int = 0,
    device: str = "auto",
) -> pd.DataFrame:
    """Embed each sequence as a unit vector, in one space for all regions of the gene.

    Parameters
    ----------
    sequences : dict, pandas.Series, list or path
        Sequences by id, a list of sequences that are their own ids, or a FASTA file. They may be
        from any region and on either strand.
    encoder : path, optional
        The directory or `.qza` of an encoder for your marker. Leave it out for 16S.
    min_passing : float
        Stop if a smaller fraction of the sequences is the encoder's marker.
    threads : int
        The processor cores to use; 0 is all of them.
    device : str
        Where to compute; `auto` takes a GPU only if that is faster.

    Returns
    -------
    pandas.DataFrame
        A row for each sequence, in the order given. The product of two rows is their cosine. A
        sequence that is too short or not the marker has a row of NaN.

    Examples
    --------
    >>> from q2_seqembed import embed_sequences, load_demo
    >>> counts, metadata = load_demo("v4")
    >>> vectors = embed_sequences({"asv": counts.columns[0], "host": "ACGTTGCA" * 20})
    >>> vectors.notna().all(axis=1).to_dict()
    {'asv': True, 'host': False}
    """
    require_fraction("min_passing", min_passing)
    embeddings = embedding.embed_sequences(
        read_sequences(sequences), read_encoder(encoder), read_runtime(threads, device), min_passing
    )
    vectors = embeddings.to_frame()
    return _restore_index(
        vectors.reindex(embeddings.features.index.rename(vectors.index.name)), sequences
    )


def classify_taxonomy(
    sequences: SequencesLike,
    reference_reads: SequencesLike | None = None,
    reference_taxonomy: TaxonomyLike | None = None,
    *,
    reference: PathName | None = None,
    confidence: float = DEFAULT_CONFIDENCE,
    encoder: PathName | None = None,
    min_passing: float = MIN_PASSING,
    seed: int = 0,
    threads: int = 0,
) -> pd.DataFrame:
    """Classify each sequence by its closest full-length references, for any variable region.

    Parameters
    ----------
    sequences : dict, pandas.Series, list or path
        Sequences by id, a list of sequences that are their own ids, or a FASTA file.
    reference_reads : dict, pandas.Series or path, optional
        Your own reference sequences. Without them, the bundled 16S reference is used.
    reference_taxonomy : dict, pandas.Series, pandas.DataFrame or path, optional
        Their lineages by id: a table or a delimited file with a column `Taxon`, or one for each
        rank. Leave it out if the FASTA headers hold the lineages, as DADA2's and SINTAX's do.
    reference : path, optional
        In place of those two, the directory or `.qza` that `prepare-reference` made of them.
    confidence : float
        Cut a lineage at the deepest rank that is at least this probable.
    encoder : path, optional
        The directory or `.qza` of an encoder for your marker. Leave it out for 16S.
    min_passing : float
        Stop if a smaller fraction of the sequences is the encoder's marker.
    seed : int
        Seeds the trials by which confidence is learned for your own reference.
    threads : int
        The processor cores to use; 0 is all of them.

    Returns
    -------
    pandas.DataFrame
        For each sequence, in the order given, its `Taxon` and the `Confidence` that this is right.
        A sequence that is not the marker is `Unassigned`.

    Examples
    --------
    >>> from q2_seqembed import classify_taxonomy, load_demo
    >>> counts, metadata = load_demo("v4")
    >>> taxonomy = classify_taxonomy(counts.columns)
    >>> "g__Bacteroides" in ";".join(taxonomy["Taxon"])
    True
    """
    require_fraction("confidence", confidence)
    require_fraction("min_passing", min_passing)
    queries = read_sequences(sequences)
    loaded_encoder = read_encoder(encoder)
    runtime = read_runtime(threads)
    # Filter first, so that a wrong marker fails before the reference is built.
    filtered_queries = FilteredSequences.from_sequences(
        queries, loaded_encoder, min_passing, runtime
    )
    loaded_reference = read_reference(
        reference, reference_reads, reference_taxonomy, loaded_encoder, min_passing, runtime, seed
    )
    hits = loaded_reference.search_hits(filtered_queries.sequences, runtime)
    return _restore_index(
        classify_hits(queries, filtered_queries, hits, loaded_reference).to_taxonomy_frame(
            confidence
        ),
        sequences,
    )


def _restore_index(result: pd.DataFrame, sequences: SequencesLike) -> pd.DataFrame:
    """Restore the ids' types, and repeat the row of a sequence that a list holds twice."""
    if isinstance(sequences, Mapping | pd.Series):
        return result.set_axis(restore_ids(result.index, sequences.keys()))
    if isinstance(sequences, list | tuple | pd.Index | np.ndarray) and len(sequences) > len(result):
        return result.loc[[str(sequence) for sequence in sequences]]
    return result
