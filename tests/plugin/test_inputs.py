"""The input handling of docs/inputs.md, through the actions. tests/core covers the details."""

import numpy as np
import pandas as pd
import pytest
import qiime2

from q2_seqembed.core.training.__main__ import _read_distances

from .. import fixtures
from ..helpers import generate_random_dna, reverse_complement, take_first
from .pages import Report
from .stored_artifacts import import_reads, import_table, load_stored_artifact
from .test_artifacts import import_fasta_text


def test_irregular_reads_are_embedded_or_excluded_with_status(run_action, genes, v4, tmp_path):
    read, reference = next(v4.sequences.iter_strings()), next(take_first(genes, 1).iter_strings())
    variants = {
        "reverse": reverse_complement(read),
        "poly-g": read + "G" * 40,
        "primers": f"GTGCCAGCAGCCGCGGTAA{read}ATTAGATACCCTGGTAGTCC",
    }
    records = {
        "read": read,
        "gene": reference,
        **variants,
        "joined": f"{read[:120]}NNNNNNRY{read[128:]}",
    }
    records["operon"] = generate_random_dna(500) + reference + generate_random_dna(2500, 1)
    excluded_records = {"short": read[:30], "unknown": "N" * 200, "host": generate_random_dna(250)}
    fasta_text = "".join(
        f">{name}\n{sequence}\n" for name, sequence in (records | excluded_records).items()
    )
    (embeddings,) = run_action("embed_sequences", sequences=import_fasta_text(tmp_path, fasta_text))
    vectors = embeddings.view(pd.DataFrame)
    cosines = vectors @ vectors.T
    assert list(vectors.index) == list(records)
    assert cosines.loc["read", "reverse"] == pytest.approx(1, abs=1e-5)
    assert cosines.loc["read", list(variants)].min() > 0.98
    assert cosines.loc["read", "joined"] > 0.9
    assert cosines.loc["gene", "operon"] > 0.98
    report = Report(
        run_action("summarize_embeddings", embeddings=embeddings)[0], tmp_path / "report"
    )
    assert report.read_table("sequences").set_index("id").loc["reverse", "strand"] == "reverse"
    assert list(report.read_table("set-aside")["status"]) == [
        "too short",
        "too ambiguous",
        "not the marker",
    ]


def test_comma_separated_distance_file_is_rejected(tmp_path):
    (tmp_path / "in.csv").write_text(",a,b\na,0,1\nb,1,0\n")
    with pytest.raises(ValueError, match="in.csv is not a distance matrix. Expected tab-separated"):
        _read_distances(tmp_path / "in.csv")


def build_study_arguments(counts=None, **metadata_overrides):
    metadata = fixtures.read_table("samples").assign(**metadata_overrides)
    return {
        "table": import_table(counts),
        "sequences": import_reads(),
        "encoder": load_stored_artifact("encoder-word2vec"),
        "metadata": qiime2.Metadata(metadata),
        "label_column": "diagnosis",
    }


def embed_stored_samples(act, **settings):
    sequence_embeddings = load_stored_artifact("embeddings-sequences")
    return act(
        "embed_samples", table=import_table(), sequence_embeddings=sequence_embeddings, **settings
    )[0]


@pytest.mark.parametrize(
    ("make_arguments", "message"),
    [
        (
            lambda: build_study_arguments(fixtures.read_table("table").assign(lost=1)),
            r"1 of the table's 25 features have no sequence, for example 'lost'.*% of the reads",
        ),
        (
            lambda: build_study_arguments(fixtures.read_table("table").add_prefix("x")),
            "have ids such as '001'",
        ),
        (
            lambda: build_study_arguments(fixtures.read_table("table").rename(index="x{}".format)),
            "ids such as 'x001'.* metadata such as '001'",
        ),
        (lambda: build_study_arguments(-fixtures.read_table("table")), "Expected read counts"),
        (
            lambda: build_study_arguments(diagnosis=["Case", "case", "control"] * 8),
            "'Case', 'case'",
        ),
        (lambda: build_study_arguments(diagnosis="case"), "same value in 'diagnosis': 'case'"),
        (
            lambda: build_study_arguments(diagnosis=["odd", *"ab" * 11, "a"]),
            "only one sample.*'odd'",
        ),
        (
            lambda: build_study_arguments() | {"encoder": load_stored_artifact("encoder-imported")},
            "calibrate-encoder",
        ),
    ],
)
def test_classify_samples_rejects_invalid_input_with_reason(run_action, make_arguments, message):
    with pytest.raises(ValueError, match=message):
        run_action("classify_samples", **make_arguments())


def test_incompatible_embeddings_are_rejected(run_action):
    vectors = load_stored_artifact("embeddings-samples")
    with pytest.raises(ValueError, match="more than one input: '001'"):
        run_action(
            "merge_sample_embeddings", sample_embeddings=[vectors, embed_stored_samples(run_action)]
        )
    with pytest.raises(ValueError, match="with landmarks, .*but input 2 .* with clr"):
        clr_vectors = embed_stored_samples(run_action, aggregation="clr")
        run_action("merge_sample_embeddings", sample_embeddings=[vectors, clr_vectors])
    labels = {name: build_study_arguments()[name] for name in ("metadata", "label_column")}
    with pytest.raises(
        ValueError, match=r"made by encoder \w{16}, but the encoder given .* \w{16}"
    ):
        run_action("fit_sample_classifier", sample_embeddings=vectors, **labels)


def test_uninformative_sample_gets_no_prediction(run_action):
    counts = pd.DataFrame(0, ["sé", "empty", "host", "one"], fixtures.read_table("table").columns)
    counts.iloc[0, :3], counts.iloc[2, [0, 1, -1]], counts.iloc[3, 0] = [5, 50, 9], [1, 2, 90], 7
    (predictions,) = run_action(
        "predict_samples",
        predictor=load_stored_artifact("predictor-sample-numbers"),
        table=import_table(counts),
        sequences=import_reads(),
    )
    frame = predictions.view(qiime2.Metadata).to_dataframe()
    assert frame["status"].to_dict() == {
        "sé": "predicted",
        "empty": "no reads",
        "host": "under 50% of its reads embedded",
        "one": "no information: one feature, or equal counts",
    }
    assert list(np.isfinite(frame["prediction"])) == [True, False, False, False]


def test_boolean_labels_stay_strings_and_fit_is_deterministic(run_action):
    arguments = build_study_arguments(diagnosis=["True", "False"] * 12)
    arguments = {name: arguments[name] for name in ("encoder", "metadata", "label_column")}
    arguments |= {"sample_embeddings": load_stored_artifact("embeddings-samples"), "trees": 3}
    first_run, second_run = (
        run_action("fit_sample_classifier", **arguments, estimator="extra-trees")[1].view(
            pd.DataFrame
        )
        for _ in range(2)
    )
    assert set(first_run["prediction"].dropna()) == {"True", "False"}
    pd.testing.assert_frame_equal(first_run, second_run, check_exact=True)
