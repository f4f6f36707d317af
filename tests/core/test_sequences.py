import gzip
import io
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from q2_seqembed.core.sequences.fasta import parse_fasta, read_fasta, write_fasta
from q2_seqembed.core.sequences.kmers import extract_distinct_kmers, extract_kmers
from q2_seqembed.core.sequences.packed import ALPHABET
from q2_seqembed.core.sequences.regions import extract_region

from ..helpers import pack_sequences, reverse_complement, to_sequence_dict

read_lists = st.lists(st.text("ACGT" * 8 + ALPHABET, max_size=60), min_size=1, max_size=6)


@pytest.mark.parametrize(
    "content",
    [
        b">a\nACGTTN\n>b\nGGCA\n",
        b">a\nacgttn\n>b\nggca",
        b">a note\r\nACG\r\nUUN\r\n\r\n>b\tnote\r\nGGCA\r\n",
        b">a\rACGTTN\r>b\rGGCA\r",
        b"\xef\xbb\xbf>a\nAC-GT..TN \n>b\nGG CA\n",
        b"\n> a\nACGTTN\n>b\nGGCA\n\n\n",
    ],
)
def test_fasta_formatting_variants_parse_identically(tmp_path, content):
    (tmp_path / "in.fasta").write_bytes(content)
    assert to_sequence_dict(read_fasta(tmp_path / "in.fasta")) == {"a": "ACGTTN", "b": "GGCA"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no sequences"),
        (b"\xef\xbb\xbf\n", "holds no sequences"),
        (b"ACGT\n>a\nACGT\n", "Line 1 .* starts with '>'"),
        (b">\nACGT\n", "Line 1 .* no id"),
        (b">a\nACGT\n>a\nAC\n", "more than once: 'a'"),
        (b">a\nAC-GE\n", "'a' has 'E' at position 4"),
        (">a\nACGé\n".encode(), "'a' has 'é' at position 4"),
        (gzip.compress(b">a\nACGT\n", mtime=0), "Uncompress"),
    ],
)
def test_invalid_fasta_is_rejected_with_cause(tmp_path, content, cause):
    (tmp_path / "in.fasta").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read_fasta(tmp_path / "in.fasta")


def test_empty_last_record_is_kept():
    assert to_sequence_dict(parse_fasta([">a\n", "ACGT\n", ">b\n"])) == {"a": "ACGT", "b": ""}


@given(st.text(">ACGTUNacgt-\n\r\t é*", max_size=40))
def test_arbitrary_text_is_parsed_or_rejected(text):
    try:
        sequences = parse_fasta(io.StringIO(text, newline=None))
    except ValueError as error:
        assert re.search("FASTA|Sequence", str(error))
    else:
        assert set("".join(sequences.iter_strings())) <= set("ACGTN")


@given(st.lists(st.binary(max_size=3) | st.sampled_from([b">a\n", b">b", b"ACgu", b"\r", b"\n"])))
def test_arbitrary_bytes_are_parsed_or_rejected(tmp_path_factory, chunks):
    path = tmp_path_factory.getbasetemp() / "any.fasta"
    path.write_bytes(b"".join(chunks))
    try:
        sequences = read_fasta(path)
    except ValueError as error:
        assert re.search("FASTA|Sequence", str(error))
    else:
        assert (sequences.codes < len(ALPHABET)).all()
        write_fasta(sequences, path)
        assert to_sequence_dict(read_fasta(path)) == to_sequence_dict(sequences)


@given(read_lists, st.data())
def test_take_matches_string_slicing(strings, data):
    positions = st.integers(0, 60)
    selections = data.draw(
        st.lists(st.tuples(st.integers(0, len(strings) - 1), positions, positions, st.booleans()))
    )
    selections = [
        (row, *np.sort(np.minimum(ends, len(strings[row]))), is_reverse)
        for row, *ends, is_reverse in selections
    ]
    rows, starts, stops, reverse_flags = np.array(selections, int).reshape(-1, 4).T
    assert list(
        pack_sequences(*strings).take(rows, starts, stops, reverse_flags > 0).iter_strings()
    ) == [
        (reverse_complement if is_reverse else str)(strings[row][start:stop])
        for row, start, stop, is_reverse in selections
    ]


@given(read_lists, st.integers(14, 31))
def test_long_kmers_do_not_overflow(strings, k):
    strings = [re.sub("[^ACGT]", "T", sequence) for sequence in strings]
    digits = [sequence.translate(str.maketrans("ACGT", "0123")) for sequence in strings]
    expected = [
        [int(row[start : start + k], 4) for start in range(len(row) - k + 1)] for row in digits
    ]
    assert [
        list(bag) for bag in extract_kmers(pack_sequences(*strings), k).split_rows()
    ] == expected


@given(read_lists)
def test_packed_operations_match_string_operations(strings):
    sequences = pack_sequences(*strings)
    assert list(sequences.iter_strings()) == strings
    assert list(sequences.reverse_complement().iter_strings()) == [
        reverse_complement(sequence) for sequence in strings
    ]
    assert [
        sequence for chunk in sequences.iter_chunks(25) for sequence in chunk.iter_strings()
    ] == strings
    assert list(sequences.has_unambiguous_run(5)) == [
        bool(re.search("[ACGT]{5}", sequence)) for sequence in strings
    ]


@given(read_lists, st.integers(1, 9))
def test_kmers_match_brute_force(strings, k):
    kmer_strings = [re.findall(f"(?=([ACGT]{{{k}}}))", sequence) for sequence in strings]
    expected = [
        [int(kmer.translate(str.maketrans("ACGT", "0123")), 4) for kmer in row]
        for row in kmer_strings
    ]
    assert [
        list(bag) for bag in extract_kmers(pack_sequences(*strings), k).split_rows()
    ] == expected
    distinct = [
        list(bag) for bag in extract_distinct_kmers(pack_sequences(*strings), k).split_rows()
    ]
    assert distinct == [list(dict.fromkeys(row)) for row in expected]


def test_v4_lies_between_its_primers(genes):
    v4 = extract_region(genes, "V4")
    assert np.median(v4.lengths) == 253
    for read, reference in zip(v4.iter_strings(), genes.iter_strings(), strict=True):
        assert f"GCCGCGGTAA{read}ATTAGA" in reference


def test_take_and_write_preserve_fasta_descriptions(tmp_path):
    (tmp_path / "in.fasta").write_text(">a first  record \nACGT\n>b\nGGCC\n>c third\nTTAA\n")
    write_fasta(read_fasta(tmp_path / "in.fasta").take(np.array([1, 0])), tmp_path / "out.fasta")
    assert (tmp_path / "out.fasta").read_text() == ">b\nGGCC\n>a first  record\nACGT\n"
