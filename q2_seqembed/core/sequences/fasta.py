"""Reading and writing FASTA."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ..base.text_files import open_text
from .headers import find_header_lineage
from .packed import Sequences


def read_fasta(path: Path | str) -> Sequences:
    """Read a FASTA file, or a `.gz` of one. An id is its header up to the first white space."""
    with open_text(path, "FASTA") as lines:
        return parse_fasta(lines)


def read_reference_fasta(path: Path | str) -> Sequences:
    """As `read_fasta`, but a header may be only a lineage, as in DADA2's training sets.

    Many records share such a header. Each gets the id `reference_<number>`, and its header
    becomes its description.
    """
    with open_text(path, "FASTA") as lines:
        return parse_fasta(_add_missing_ids(lines))


def parse_fasta(lines: Iterable[str]) -> Sequences:
    descriptions: dict[str, str] = {}
    sequences = Sequences.from_records(_parse_records(lines, descriptions))
    if not len(sequences):
        raise ValueError("The FASTA file holds no sequences. Check the step that made it.")
    return replace(sequences, descriptions=descriptions)


def write_fasta(sequences: Sequences, path: Path | str) -> None:
    with open(path, "w", encoding="utf-8") as file:
        for sequence_id, sequence in zip(sequences.ids, sequences.iter_strings(), strict=True):
            header = f"{sequence_id} {sequences.descriptions.get(sequence_id, '')}".rstrip()
            file.write(f">{header}\n{sequence}\n")


def _add_missing_ids(lines: Iterable[str]) -> Iterator[str]:
    record_count = 0
    for line in lines:
        if line[0] == ">":
            record_count += 1
            header = line[1:].strip()
            if (lineage := find_header_lineage(header)) and header.startswith(lineage):
                line = f">reference_{record_count} {header}"
        yield line


def _parse_records(
    lines: Iterable[str], descriptions: dict[str, str]
) -> Iterator[tuple[str, bytes]]:
    """Yield each record's id and sequence, and add its description to `descriptions`."""
    sequence_id = ""
    sequence_lines: list[str] = []
    for line_number, line in enumerate(lines, 1):
        if line[0] == ">":
            if sequence_id:
                yield sequence_id, "".join(sequence_lines).encode()
            header_fields = line[1:].split(maxsplit=1)
            if not header_fields:
                raise ValueError(f"Line {line_number} of the FASTA file is a header with no id.")
            sequence_id = header_fields[0]
            if len(header_fields) > 1:
                descriptions[sequence_id] = header_fields[1].rstrip()
            sequence_lines = []
        elif sequence_id:
            sequence_lines.append(line)
        elif line.strip():
            raise ValueError(
                f"Line {line_number} of the FASTA file is {line.strip()[:30]!r}. "
                "Expected a header that starts with '>'."
            )
    if sequence_id:
        yield sequence_id, "".join(sequence_lines).encode()
