import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy
from scipy import sparse

from q2_seqembed.core.base.storage import Bundle, Stored
from q2_seqembed.core.encoders.embedding import SequenceEmbeddings
from q2_seqembed.core.learning.design import Design
from q2_seqembed.core.learning.predictions import Predictions, build_prediction_table
from q2_seqembed.core.learning.records import FitRecord, KernelMethod
from q2_seqembed.core.samples.embedding.embeddings import SampleEmbeddings

from ..fixtures import ARTIFACT_NAMES, compute_results, unpack_artifact


@dataclass
class StoredBundle(Stored):
    kind = "box"
    bundle: Bundle

    def to_bundle(self):
        return self.bundle

    @classmethod
    def from_bundle(cls, bundle):
        return cls(bundle)


edge_case_strings = st.sampled_from(
    [
        "001",
        "1e5",
        "NA",
        "nan",
        "True",
        "=A1",
        'a"b',
        "é",
        "a\tb",
        "#x",
        " a",
        "id",
        "a\rb",
        "a\nb",
        " ",
    ]
)
strings = edge_case_strings | st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1)


@given(st.lists(strings, min_size=1, max_size=5, unique=True), st.floats(allow_infinity=False))
def test_table_text_and_floats_round_trip(tmp_path_factory, names, value):
    table = pd.DataFrame(
        {"text": names, "empty": "", f"probability_{names[0]}": value, "n": 3}, names
    )
    directory = tmp_path_factory.mktemp("box")
    StoredBundle(Bundle({"names": names}, tables={"t": table})).save(directory)
    loaded = StoredBundle.load(directory).bundle
    pd.testing.assert_frame_equal(loaded.tables["t"], table, check_names=False, check_exact=True)
    assert loaded.fields == {"names": names}


@given(
    numpy.arrays(
        st.sampled_from(["i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8"]),
        numpy.array_shapes(min_side=0),
        elements={"allow_nan": False, "allow_infinity": False},
    ),
    st.binary(),
    st.recursive(
        st.none() | st.integers() | st.floats(allow_nan=False) | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=5,
    ),
)
def test_arrays_files_and_fields_round_trip(tmp_path_factory, array, content, value):
    inner = Bundle({"value": value}, {"array": array.T}, files={"a.model": content})
    directory = tmp_path_factory.mktemp("box")
    StoredBundle(Bundle(parts={"inner": inner})).save(directory)
    loaded = StoredBundle.load(directory).bundle.parts["inner"]
    np.testing.assert_array_equal(loaded.arrays["array"], array.T, strict=True)
    assert (loaded.fields, loaded.files) == (inner.fields, inner.files)
    assert loaded.compute_fingerprint() == inner.compute_fingerprint()


@given(numpy.arrays(float, numpy.array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 2)))
def test_sparse_matrices_round_trip(dense):
    assert np.array_equal(Bundle.from_sparse(sparse.csr_matrix(dense)).to_sparse().toarray(), dense)


@given(
    st.lists(strings, min_size=2, max_size=4, unique=True),
    st.lists(strings, min_size=2, max_size=4, unique=True),
    st.booleans(),
)
def test_predictions_round_trip(tmp_path_factory, ids, classes, is_regression):
    ids, classes = pd.Index(ids), [] if is_regression else classes
    outputs = np.random.default_rng(0).random((len(ids) - 1, len(classes) or 1))
    table = build_prediction_table(outputs, classes, ids[1:], pd.Series("no reads", ids))
    design = Design(table["prediction"][1:], pd.Series(ids[1:], ids[1:]))
    directory = tmp_path_factory.mktemp("predictions")
    fit = FitRecord(label=ids[0], size=2, class_sizes=[], method=KernelMethod({}))
    Predictions(table=table, classes=classes, noun="sample", fit=fit, design=design).save(directory)
    loaded = Predictions.load(directory)
    pd.testing.assert_frame_equal(loaded.table, table, check_names=False, check_exact=True)
    assert loaded.design.to_frame().equals(design.to_frame())
    assert loaded.classes == classes
    assert loaded.fit == fit


@pytest.mark.parametrize("name", ARTIFACT_NAMES)
def test_resaved_artifact_gives_same_results(name, tmp_path):
    directory, stored_class = unpack_artifact(name, tmp_path)
    stored_class.load(directory).save(tmp_path / "resaved")
    pd.testing.assert_frame_equal(
        *(compute_results(stored_class.load(path)) for path in (directory, tmp_path / "resaved"))
    )


def edit_manifest(directory, **changes):
    manifest = json.loads((directory / "manifest.json").read_text())
    del manifest["checksum"]
    (directory / "manifest.json").write_text(json.dumps(manifest | changes))


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-40])


@pytest.mark.parametrize(
    ("corrupt_files", "cause"),
    [
        (lambda path: truncate_file(path / "vectors.npy"), "vectors.npy is truncated"),
        (lambda path: truncate_file(path / "features.tsv"), "features.tsv is truncated"),
        (lambda path: truncate_file(path / "manifest.json"), "damaged"),
        (lambda path: (path / "reads/pairs.npy").unlink(), "pairs.npy is missing"),
        (lambda path: edit_manifest(path, format_version=99), "format_version 99.*Upgrade"),
        (lambda path: edit_manifest(path, fields={}), "'encoder' is missing"),
        (lambda path: edit_manifest(path, parts=["../other"]), "not a file name"),
    ],
)
def test_corrupt_files_are_rejected_with_cause(features, tmp_path, corrupt_files, cause):
    features.save(tmp_path)
    corrupt_files(tmp_path)
    with pytest.raises(ValueError, match=cause):
        SequenceEmbeddings.load(tmp_path)


@pytest.mark.parametrize(
    ("corrupt_vectors", "cause"),
    [
        (lambda vectors: vectors[1:], "ids do not match"),
        (lambda vectors: vectors * np.nan, "non-finite"),
    ],
)
def test_invalid_content_is_rejected_despite_valid_checksum(
    features, tmp_path, corrupt_vectors, cause
):
    SequenceEmbeddings(**vars(features) | {"vectors": corrupt_vectors(features.vectors)}).save(
        tmp_path
    )
    with pytest.raises(ValueError, match=cause):
        SequenceEmbeddings.load(tmp_path)


def test_wrong_stored_kind_is_rejected(features, tmp_path):
    features.save(tmp_path)
    with pytest.raises(ValueError, match="found 'set of sequence embeddings'"):
        SampleEmbeddings.load(tmp_path)
