"""Stored keys do not depend on the names of a record's fields."""

from dataclasses import dataclass, is_dataclass
from typing import Annotated, get_args, get_type_hints

import pytest

from q2_seqembed.core.base.records import Key, read_record, write_record
from q2_seqembed.core.learning.calibration import Calibrator
from q2_seqembed.core.learning.records import FitRecord, Validation
from q2_seqembed.core.learning.targets import TargetScale
from q2_seqembed.core.samples.prediction.applicability_domain import ApplicabilityDomain


@dataclass(frozen=True)
class RenamedRecord:
    fold_count: Annotated[int, Key("folds")]
    scale: Annotated[TargetScale | None, Key("transform")] = None


def list_record_types(hint):
    if is_dataclass(hint):
        yield hint
    for child in get_type_hints(hint).values() if is_dataclass(hint) else get_args(hint):
        yield from list_record_types(child)


def test_renamed_field_keeps_stored_key():
    record = RenamedRecord(3, TargetScale(shift=1.0))
    stored = write_record(record)
    assert stored == {
        "folds": 3,
        "transform": {"shift": 1.0, "factor": 1, "lowest": None, "highest": None},
    }
    assert read_record(RenamedRecord, stored) == record


@pytest.mark.parametrize(
    "root", [FitRecord, Validation, Calibrator, TargetScale, ApplicabilityDomain]
)
def test_every_field_declares_stored_key(root):
    for record_type in list_record_types(root):
        for name, hint in get_type_hints(record_type, include_extras=True).items():
            assert any(isinstance(item, Key) for item in get_args(hint)), (record_type, name)
