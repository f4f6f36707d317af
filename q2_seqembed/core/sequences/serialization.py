"""Serialization of sequences at two bases per byte. The containing object stores their ids."""

import numpy as np

from ..base.storage import Bundle, require_valid
from .packed import ALPHABET, Sequences


def serialize_reads(reads: Sequences) -> Bundle:
    packed_codes = reads.codes[::2].copy()
    packed_codes[: len(reads.codes) // 2] |= reads.codes[1::2] << 4
    return Bundle({"bases": len(reads.codes)}, {"pairs": packed_codes, "offsets": reads.offsets})


def deserialize_reads(bundle: Bundle, ids: np.ndarray) -> Sequences:
    base_count = bundle.fields["bases"]
    packed_codes = bundle.get_array("pairs", np.uint8, (base_count + 1) // 2)
    codes = np.empty(base_count, np.uint8)
    codes[::2] = packed_codes & 15
    codes[1::2] = packed_codes[: base_count // 2] >> 4
    offsets = bundle.get_offsets("offsets", base_count).astype(np.int64)
    require_valid(len(offsets) == len(ids) + 1, "its ids do not match its sequences")
    require_valid(codes.max(initial=0) < len(ALPHABET), "its sequences are not DNA")
    return Sequences(ids, codes, offsets)
