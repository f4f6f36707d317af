"""Tests of writing, saving and extending the result of `harmonize`."""

import pandas as pd
import pytest

from q2_seqembed import harmonize, load_demo

V4, V12 = (load_demo(region)[0][:12] for region in ("v4", "v12"))


@pytest.fixture(scope="module")
def single_study():
    return harmonize({"first": V4}, threads=1)


@pytest.fixture(scope="module")
def result_with_dropout():
    dominated_table = V12.assign(**{V12.columns[0][:150] + V12.columns[1][150:]: 100_000})
    return harmonize([V4, dominated_table], threads=1)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_report_replaces_earlier_report(single_study, result_with_dropout, tmp_path):
    result_with_dropout.write_report(tmp_path / "used")
    assert (tmp_path / "used" / "missed-features.tsv").exists()
    (tmp_path / "used" / "notes.txt").write_text("mine")
    for name in ("used", "new"):
        single_study.write_report(tmp_path / name)
    assert read_files(tmp_path / "used").keys() == {*read_files(tmp_path / "new"), "notes.txt"}
    assert "There is one study" in (tmp_path / "used" / "index.html").read_text()


@pytest.mark.parametrize("file_name", ["samples.tsv", "missed-features.tsv"])
def test_report_keeps_user_files(single_study, result_with_dropout, file_name, tmp_path):
    if file_name == "missed-features.tsv":
        result_with_dropout.write_report(tmp_path)
    (tmp_path / file_name).write_text("edited")
    expected = read_files(tmp_path)
    with pytest.raises(FileExistsError, match=file_name):
        single_study.write_report(tmp_path)
    assert read_files(tmp_path) == expected


def test_saved_directory_extends_as_result(single_study, tmp_path):
    single_study.save(tmp_path)
    with pytest.raises(FileExistsError, match="is not empty"):
        single_study.save(tmp_path)
    expected, actual = (
        harmonize([V12], previous=source, threads=1) for source in (single_study, tmp_path)
    )
    pd.testing.assert_frame_equal(actual.table, expected.table)
    pd.testing.assert_frame_equal(actual.assignments, expected.assignments)
    assert list(actual.assignments["table"].unique()) == ["first", "table 2"]
    assert set(actual.sequences.index) == {*single_study.table, *actual.table}


def test_previous_of_wrong_type_is_refused(single_study):
    with pytest.raises(TypeError, match="previous is a DataFrame"):
        harmonize([V12], previous=single_study.assignments)
