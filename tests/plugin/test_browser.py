"""Each visualizer on ids and labels that look like markup. conftest.py checks every page too."""

from xml.etree import ElementTree

import pandas as pd
import pytest
import qiime2

from .. import fixtures
from ..helpers import MARKUP_INJECTION_LABEL
from .browser import CHROMEDRIVER_PATH, CHROMIUM_PATH
from .pages import Report
from .stored_artifacts import import_reads, import_table, load_stored_artifact

pytestmark = pytest.mark.skipif(
    not (CHROMIUM_PATH and CHROMEDRIVER_PATH), reason="needs chromium and its driver"
)


def load_markup_metadata(name, column):
    return qiime2.Metadata(
        fixtures.read_table(name).rename(columns={column: MARKUP_INJECTION_LABEL})
    )


def build_markup_taxonomy():
    lineages = "B; " + fixtures.read_table("reads")["label"].str.replace(";", "")
    frame = pd.DataFrame({"Taxon": lineages}).rename_axis("Feature ID")
    return qiime2.Artifact.import_data("FeatureData[Taxonomy]", frame)


def build_evaluation_case(name, *table_and_column):
    return "evaluate_predictions", lambda: {
        "predictions": load_stored_artifact(f"predictions-{name}"),
        "metadata": load_markup_metadata(*table_and_column),
        "label_column": MARKUP_INJECTION_LABEL,
    }


def build_summary_case(action, parameter, name, *table_and_column):
    return (
        action,
        lambda: (
            {parameter: load_stored_artifact(name)}
            | ({"metadata": load_markup_metadata(*table_and_column)} if table_and_column else {})
        ),
    )


MARKUP_CASES = {
    "classes": build_evaluation_case("sample-classes", "samples", "diagnosis"),
    "numbers": build_evaluation_case("sample-numbers", "samples", "inflammation"),
    "sequence-classes": build_evaluation_case("sequences", "reads", "label"),
    "samples": build_summary_case(
        "summarize_embeddings", "embeddings", "embeddings-samples", "samples", "diagnosis"
    ),
    "sequences": build_summary_case(
        "summarize_embeddings", "embeddings", "embeddings-sequences", "reads", "label"
    ),
    "sample-model": build_summary_case(
        "summarize_predictor", "predictor", "predictor-sample-classes"
    ),
    "token-model": build_summary_case(
        "summarize_predictor", "predictor", "predictor-tokens-random-forest"
    ),
    "kernel-model": build_summary_case(
        "summarize_predictor", "predictor", "predictor-kernel-gapped"
    ),
    "explanation": (
        "explain_predictor",
        lambda: {
            "predictor": load_stored_artifact("predictor-sample-classes"),
            "table": import_table(),
            "sequences": import_reads(),
        },
    ),
    "assessment": (
        "evaluate_encoder",
        lambda: {
            "encoder": load_stored_artifact("encoder-kmer"),
            "sequences": import_reads(),
            "taxonomy": build_markup_taxonomy(),
        },
    ),
}
# These show no user-supplied text. test_harmonization.py covers a report with a study column.
PLAIN_CASES = {
    "harmonized": build_summary_case("summarize_harmonization", "assignments", "assignments"),
    "encoder": build_summary_case("summarize_encoder", "encoder", "encoder-transformer-bpe"),
    "imported-encoder": build_summary_case("summarize_encoder", "encoder", "encoder-imported"),
    "tokenizers": (
        "summarize_tokenizer",
        lambda: {
            "tokenizers": [load_stored_artifact("tokenizer-unigram")],
            "sequences": import_reads(),
        },
    ),
}


def test_cases_cover_every_visualizer(plugin):
    assert {action for action, _ in (MARKUP_CASES | PLAIN_CASES).values()} == set(
        plugin.visualizers
    )


@pytest.mark.parametrize("name", MARKUP_CASES | PLAIN_CASES)
def test_report_escapes_user_supplied_text(run_action, browser, name, tmp_path):
    action, make_arguments = (MARKUP_CASES | PLAIN_CASES)[name]
    report = Report(run_action(action, **make_arguments())[0], tmp_path / name)
    text = browser.get_page_text(report.directory)
    assert report.get_paragraphs("verdict")[0] in text
    assert browser.driver.find_elements("css selector", "b, script, img:not([alt])") == []
    if name == "assessment":
        figure_text = "".join(ElementTree.fromstring(report.get_figures()[1]).itertext())
        assert MARKUP_INJECTION_LABEL[:7] in figure_text
    elif name in MARKUP_CASES:
        assert MARKUP_INJECTION_LABEL in text


@pytest.mark.parametrize(
    ("body", "expected_error"),
    [
        ("<script>console.error('boom')</script>", "boom"),
        ("<link rel=stylesheet href=absent.css>", "absent.css"),
        ("<img alt=plot src='data:image/svg+xml,<svg'>", 'no image for "plot"'),
        (f"<p>{'W' * 80}</p>", "pixels wide"),
    ],
)
def test_browser_detects_page_errors(browser, tmp_path, body, expected_error):
    (tmp_path / "index.html").write_text(f"<!DOCTYPE html>{body}")
    assert expected_error in " ".join(browser.find_page_errors(tmp_path))
