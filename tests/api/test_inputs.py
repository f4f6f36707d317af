import gzip

import biom
import numpy as np
import pandas as pd
import pytest
import skbio

from q2_seqembed import classify_taxonomy, embed_sequences, load_demo
from q2_seqembed.api.inputs import read_encoder, read_sequences, read_table, read_taxonomy

from ..fixtures import ARTIFACT_DIRECTORY, unpack_artifact
from ..helpers import to_count_frame, to_sequence_dict

COUNTS = load_demo("v4")[0].iloc[:4, :6]
SEQUENCES = {f"asv{n}": sequence for n, sequence in enumerate(COUNTS.columns)}
COUNTS_BY_ID = COUNTS.set_axis(list(SEQUENCES), axis=1)


def write_test_fasta(path, open_file=open):
    with open_file(path, "wt") as file:
        file.writelines(f">{name} note\n{sequence}\n" for name, sequence in SEQUENCES.items())
    return path


@pytest.mark.parametrize(
    "build_input",
    [
        lambda _: (COUNTS, None),
        lambda _: (COUNTS, {"of another study": "ACGT"}),
        lambda _: (COUNTS.astype(pd.SparseDtype(int, 0)), None),
        lambda _: (COUNTS.astype("Int64"), None),
        lambda _: (COUNTS_BY_ID, SEQUENCES | {"unused": "ACGT"}),
        lambda _: (COUNTS_BY_ID, pd.Series({k: skbio.DNA(v) for k, v in SEQUENCES.items()})),
        lambda _: (COUNTS.set_axis(range(6), axis=1), pd.Series(COUNTS.columns)),
        lambda _: (
            biom.Table(COUNTS_BY_ID.to_numpy().T, COUNTS_BY_ID.columns, COUNTS_BY_ID.index),
            SEQUENCES,
        ),
        lambda directory: (COUNTS_BY_ID, str(write_test_fasta(directory / "in.fasta"))),
        lambda directory: (COUNTS_BY_ID, write_test_fasta(directory / "in.fasta.gz", gzip.open)),
    ],
)
def test_read_table_accepts_all_input_forms(build_input, tmp_path):
    counts, sequences = read_table(*build_input(tmp_path))
    actual = to_count_frame(counts).rename(columns=to_sequence_dict(sequences))
    assert len(sequences) == 6
    assert actual.to_dict() == COUNTS.to_dict()


@pytest.mark.parametrize(
    ("table", "sequences", "message"),
    [
        (COUNTS_BY_ID, None, "'asv0'.* not sequences. Pass sequences="),
        (COUNTS.T, None, "transposed"),
        (COUNTS_BY_ID.T, SEQUENCES, "transposed"),
        (
            COUNTS_BY_ID,
            dict(list(SEQUENCES.items())[1:]),
            "1 of the table's 6 features have no sequence",
        ),
        (COUNTS_BY_ID, SEQUENCES | {"asv1": np.nan}, "'asv1' is missing"),
        (COUNTS.assign(site="gut"), None, "do not hold numbers: 'site'"),
        (COUNTS.assign(age=40), None, "Sequence 'age'"),
        (pd.concat([COUNTS.iloc[:2, :3], COUNTS.iloc[2:, 3:]]), None, r"fillna\(0\)"),
        (COUNTS.iloc[[0, 0]], None, "Sample ids occur more than once"),
        (COUNTS.iloc[:, [0, 0]], None, "Feature ids occur more than once"),
        (-COUNTS, None, "zero or more"),
        (COUNTS[:0], None, "empty"),
        (COUNTS.to_numpy(), None, "ndarray. Expected a pandas DataFrame"),
    ],
)
def test_read_table_rejects_invalid_input(table, sequences, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read_table(table, sequences)


def test_listed_sequences_are_their_own_ids():
    first, second = COUNTS.columns[:2]
    assert to_sequence_dict(read_sequences([first, second, first])) == {
        first: first,
        second: second,
    }
    assert to_sequence_dict(read_sequences(first)) == {first: first}


@pytest.mark.parametrize(
    "taxonomy",
    [
        {1: "B;P", "NA": "B;Q"},
        pd.DataFrame({"Confidence": 1, "Taxon": ["B;P", "B;Q"]}, [1, "NA"]),
        pd.DataFrame({"Kingdom": "B", "Phylum": ["P", "Q"]}, [1, "NA"]),
        b"Feature ID\tTaxon\tConfidence\n#q2:types\tcategorical\tnumeric\n1\tB;P\t1\nNA\tB;Q\t1\n",
        b'\xef\xbb\xbf1\t"B;P"\r\n\r\nNA \tB;Q\r\n\t\r\n',
        b"Exported today\nTaxon\tFeature ID\nB;P\t1\nB;Q\tNA\n",
        b"\tKingdom\tPhylum\n1\tB\tP\nNA\tB\tQ\n",
    ],
)
def test_read_taxonomy_accepts_all_input_forms(taxonomy, tmp_path):
    if isinstance(taxonomy, bytes):
        (tmp_path / "taxonomy.tsv").write_bytes(taxonomy)
        taxonomy = tmp_path / "taxonomy.tsv"
    assert read_taxonomy(taxonomy).to_dict() == {"1": "B;P", "NA": "B;Q"}


@pytest.mark.parametrize("id_column", ["Feature ID", "ASV", "tax_id"])
def test_taxonomy_frame_with_default_index_uses_id_column(id_column):
    frame = pd.DataFrame({"Phylum": ["P", None], id_column: [7, 0], "Kingdom": "B"})
    assert read_taxonomy(frame).to_dict() == {"7": "B;P", "0": "B;"}


def test_read_encoder_accepts_directory_or_artifact(tmp_path):
    directory, _ = unpack_artifact("encoder-kmer", tmp_path)
    assert (
        read_encoder(directory).fingerprint
        == read_encoder(ARTIFACT_DIRECTORY / "encoder-kmer.qza").fingerprint
    )
    with pytest.raises(ValueError, match="neither the directory nor the .qza"):
        read_encoder(ARTIFACT_DIRECTORY / "reads.fasta")
    with pytest.raises(ValueError, match="but found 'tokenizer'"):
        read_encoder(ARTIFACT_DIRECTORY / "tokenizer-bpe.qza")


@pytest.mark.parametrize("function", [embed_sequences, classify_taxonomy])
def test_duplicate_sequences_in_list_get_separate_rows(function):
    first, second = COUNTS.columns[:2]
    assert list(function([first, first, second]).index) == [first, first, second]
