import io
import os
import subprocess

import pandas as pd
import pytest
import qiime2

from ..helpers import ROOT
from .predictors import PREDICTOR_TYPES, fit_predictors, predict_demo_study


@pytest.fixture(scope="module")
def current_predictors():
    assert not qiime2.__version__.startswith("2022.")
    return fit_predictors()


@pytest.fixture(scope="module")
def debian_directory(current_predictors, tmp_path_factory):
    """A directory with Debian's predictors, and its predictions with both stacks' predictors."""
    directory = tmp_path_factory.mktemp("stacks")
    for name, predictor in current_predictors.items():
        predictor.export_data(directory / name)  # Debian's release cannot open current archives.
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [ROOT / ".venv/bin/python", "-m", "tests.current.predictors", directory]
    subprocess.run(command, cwd=ROOT, env=environment, check=True)
    return directory


def assert_predictions_match(predictions, expected_path):
    actual, expected = pd.read_csv(io.StringIO(predictions.to_csv())), pd.read_csv(expected_path)
    assert actual["prediction"].notna().all()
    assert len(actual.iloc[:, 1:].drop_duplicates()) > 10
    pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", PREDICTOR_TYPES)
def test_debian_predictor_gives_same_predictions_on_current_stack(debian_directory, name):
    predictor = qiime2.Artifact.load(debian_directory / f"{name}.qza")
    assert_predictions_match(predict_demo_study(predictor), debian_directory / f"debian-{name}.csv")


@pytest.mark.parametrize("name", PREDICTOR_TYPES)
def test_current_predictor_gives_same_predictions_on_debian(
    current_predictors, debian_directory, name
):
    assert_predictions_match(
        predict_demo_study(current_predictors[name]), debian_directory / f"current-{name}.csv"
    )
