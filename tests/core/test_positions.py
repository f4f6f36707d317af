import numpy as np
import pytest

from q2_seqembed.core.sequences.positions import UNKNOWN_POSITION, GenePositions, get_region_name
from q2_seqembed.core.sequences.regions import extract_region

from ..helpers import generate_random_dna, pack_sequences

# The interval between each pair of primers, in E. coli numbering.
EXPECTED_INTERVALS = {
    "V3-V4": (358, 784),
    "V4": (534, 786),
    "V5-V6": (806, 1046),
    "V6-V8": (986, 1391),
}


@pytest.mark.parametrize("name", EXPECTED_INTERVALS)
def test_region_positions_match_primer_sites(genes, name):
    first_positions, last_positions = GenePositions.from_reads(extract_region(genes, name))
    assert np.abs(first_positions - EXPECTED_INTERVALS[name][0]).max() <= 25
    assert np.abs(last_positions - EXPECTED_INTERVALS[name][1]).max() <= 25
    assert get_region_name(np.median(first_positions), np.median(last_positions)) == name


def test_full_length_sequences_and_short_reads_get_region_names(genes):
    assert get_region_name(*np.median(GenePositions.from_reads(genes), axis=1)) == "V1-V9"
    short_reads = pack_sequences(
        *(read[:90] for read in extract_region(genes, "V4").iter_strings())
    )
    assert {
        get_region_name(*pair) for pair in zip(*GenePositions.from_reads(short_reads), strict=True)
    } == {"V4"}


def test_random_dna_has_unknown_position():
    first_positions, last_positions = GenePositions.from_reads(
        pack_sequences(*(generate_random_dna(250, seed) for seed in range(200)), "ACGT")
    )
    assert set(first_positions) == set(last_positions) == {UNKNOWN_POSITION}
    assert get_region_name(UNKNOWN_POSITION, UNKNOWN_POSITION) == "unknown"
