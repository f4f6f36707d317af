"""A corrupted stored model is either rejected with the cause, or still works."""

import copy
import json
import re

import numpy as np
import pandas as pd
import pytest

from q2_seqembed.core.base.storage import Stored
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.encoders.model_directory import export_model_directory, import_model_directory

from ..fixtures import ARTIFACT_NAMES, compute_results, unpack_artifact

REJECTION_PATTERN = "is damaged: |has format_version|Expected stored data of the kind"


def corrupt_bytes(content, rng):
    """Return `content` truncated, or with a byte deleted, a bit flipped or bytes inserted."""
    offset = rng.integers(len(content))
    return [
        content[:offset],
        content[:offset] + content[offset + 1 :],
        content[:offset] + bytes([content[offset] ^ 1 << rng.integers(8)]) + content[offset + 1 :],
        content[:offset] + rng.bytes(4) + content[offset:],
    ][rng.integers(4)]


@pytest.mark.parametrize("name", ARTIFACT_NAMES)
def test_corrupted_files_are_rejected_or_load_unchanged(name, tmp_path, trial_count=40):
    (directory, stored_class), rng = unpack_artifact(name, tmp_path), np.random.default_rng(0)
    original, files = stored_class.load(directory).to_bundle(), sorted(directory.rglob("*.*"))
    for path in rng.choice(files, trial_count):
        content = path.read_bytes()
        path.write_bytes(corrupt_bytes(content, rng))
        try:
            loaded = stored_class.load(directory).to_bundle()
        except ValueError as error:
            assert re.search(REJECTION_PATTERN, str(error))
        else:
            assert loaded.compute_fingerprint() == original.compute_fingerprint(), path.name
            for key, table in original.tables.items():
                pd.testing.assert_frame_equal(loaded.tables[key], table)
        path.write_bytes(content)


def walk_bundles(bundle):
    yield bundle
    for part in bundle.parts.values():
        yield from walk_bundles(part)


def generate_invalid_arrays(array):
    """Yield variants of `array` with a wrong shape, a wrong dtype or an extreme value."""
    yield from (array[:-1], array[:0], array[None], np.concatenate([array, array]))
    yield array.astype(float if array.dtype.kind in "iu" else int)
    if array.ndim > 1:
        yield array[:, :-1]
    if array.dtype.kind in "iu" and array.size:
        for value in (np.iinfo(array.dtype).min, np.iinfo(array.dtype).max):
            for index in (0, array.size // 2):
                modified = array.copy()
                modified.flat[index] = value
                yield modified


def load_and_use(stored_class, bundle, directory):
    """Save `bundle` with valid checksums and return whether it loads. If so, it must work."""
    members = {"kind": stored_class.kind, "to_bundle": lambda _: bundle}
    type("Edited", (Stored,), members)().save(directory)
    try:
        loaded = stored_class.load(directory)
    except ValueError as error:
        assert "is damaged: " in str(error)
        return False
    assert len(compute_results(loaded))
    return True


@pytest.mark.parametrize("name", ARTIFACT_NAMES)
def test_invalid_arrays_are_rejected_or_usable(name, tmp_path, trial_count=12):
    directory, stored_class = unpack_artifact(name, tmp_path)
    bundle, rng = stored_class.load(directory).to_bundle(), np.random.default_rng(0)
    assert load_and_use(stored_class, bundle, tmp_path / "whole")
    changes = [
        (part, key, modified)
        for part in walk_bundles(bundle)
        for key, array in part.arrays.items()
        for modified in generate_invalid_arrays(array)
    ]
    for change_index in rng.permutation(len(changes))[:trial_count]:
        part, key, modified = changes[change_index]
        original, part.arrays = part.arrays, {**part.arrays, key: modified}
        load_and_use(stored_class, bundle, tmp_path / f"{key}-{change_index}")
        part.arrays = original


@pytest.mark.parametrize(
    ("name", "part_path", "key", "mutate"),
    [
        ("encoder-kmer", "model", "fallback", lambda array: array[:, :-1]),
        ("encoder-kmer", "model", "vocabulary", lambda array: array - 2**20),
        ("encoder-kmer", "model", "k", lambda _: 16),
        ("encoder-kmer", "screen", "kmers", lambda array: array + 4**12),
        ("encoder-kmer", "landmarks", "directions", lambda array: array[:0]),
        ("encoder-transformer-kmer", "model", "k", lambda _: -1),
        ("encoder-transformer-kmer", "model", "window", lambda size: size + 1),
        ("predictor-kernel-spectrum", "kernel/1", "offsets", lambda array: array * 2),
        ("predictor-kernel-spectrum", "kernel/1", "codes", lambda array: array + 15),
        ("predictor-kernel-spectrum", "kernel/1/1/1", "k", lambda _: -3),
        ("predictor-tokens-random-forest", "tokens", "columns", lambda array: array - 100),
        ("predictor-tokens-random-forest", "tokens/forest", "children", lambda array: array[:, :1]),
        (
            "predictor-tokens-random-forest",
            "tokens/forest",
            "features",
            lambda array: array + 8 * (array > 0),
        ),
        (
            "predictor-tokens-random-forest",
            "tokens/forest/values",
            "indices",
            lambda array: array + 2,
        ),
        (
            "predictor-tokens-random-forest",
            "tokens/forest/values",
            "indptr",
            lambda array: array[::-1],
        ),
    ],
)
def test_invalid_inputs_to_compiled_code_are_rejected(name, part_path, key, mutate, tmp_path):
    directory, stored_class = unpack_artifact(name, tmp_path)
    part = bundle = copy.deepcopy(stored_class.load(directory).to_bundle())
    for part_name in part_path.split("/"):
        part = part.parts[part_name]
    container = part.arrays if key in part.arrays else part.fields
    container[key] = mutate(container[key])
    assert not load_and_use(stored_class, bundle, tmp_path / "edited")


def test_corrupted_model_directory_is_rejected_or_usable(tmp_path, trial_count=80):
    artifact_directory, directory = (
        unpack_artifact("encoder-imported", tmp_path)[0],
        tmp_path / "model",
    )
    export_model_directory(Encoder.load(artifact_directory), directory)
    rng, rejected_count = np.random.default_rng(0), 0
    for path in rng.choice(sorted(directory.rglob("*.*")), trial_count):
        content = path.read_bytes()
        path.write_bytes(corrupt_bytes(content, rng))
        try:
            # An exported directory has no checksums, so a changed weight is undetectable.
            assert np.isfinite(compute_results(import_model_directory(directory))).all(axis=None)
        except ValueError as error:
            assert "folder cannot be imported: " in str(error)
            rejected_count += 1
        path.write_bytes(content)
    assert rejected_count > trial_count / 3


def test_edited_manifest_is_rejected_until_checksum_is_deleted(tmp_path):
    directory, stored_class = unpack_artifact("encoder-kmer", tmp_path)
    path = directory / "screen" / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["fields"]["threshold"] = 0.5
    path.write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match="manifest.json was changed"):
        stored_class.load(directory)
    del manifest["checksum"]
    path.write_text(json.dumps(manifest))
    assert stored_class.load(directory).required_calibration.marker_filter.threshold == 0.5
