"""Fit and apply predictors on either stack. `python -m` runs Debian's side in a directory."""

import sys
from pathlib import Path

import pandas as pd
import qiime2

from q2_seqembed.plugin import demo

PREDICTOR_TYPES = {
    "classifier": "SamplePredictor",
    "regressor": "SamplePredictor",
    "tokens": "SequencePredictor",
    "kernels": "SequencePredictor",
}


def fit_predictors():
    sequence_embeddings = demo.compute_first_output(
        "embed_sequences", sequences=demo.load_sequences()
    )
    sample_arguments = {
        "sample_embeddings": demo.compute_first_output(
            "embed_samples", table=demo.load_table(), sequence_embeddings=sequence_embeddings
        ),
        "metadata": demo.load_metadata(),
        "estimator": "average",
        "trees": 10,
        "folds": 2,
    }
    sequence_arguments = {
        "sequences": demo.load_reference_sequences(),
        "metadata": demo.load_reference_metadata(),
        "label_column": "phylum",
    }
    tokenizer = demo.compute_first_output(
        "train_tokenizer", sequences=demo.load_reference_sequences(), vocab_size=300
    )
    return {
        "classifier": demo.compute_first_output(
            "fit_sample_classifier", **sample_arguments, label_column="diagnosis"
        ),
        "regressor": demo.compute_first_output(
            "fit_sample_regressor", **sample_arguments, label_column="inflammation"
        ),
        "tokens": demo.compute_first_output(
            "fit_token_classifier", **sequence_arguments, tokenizer=tokenizer
        ),
        "kernels": demo.compute_first_output(
            "fit_kernel_classifier",
            **sequence_arguments,
            kernels=["spectrum"],
            k=[8],
            penalties=[1e-4],
        ),
    }


def predict_demo_study(predictor):
    arguments = {"predictor": predictor, "sequences": demo.load_sequences("v12")}
    if str(predictor.type) == "SequencePredictor":
        return demo.compute_first_output("predict_sequences", **arguments).view(pd.DataFrame)
    return demo.compute_first_output(
        "predict_samples", **arguments, table=demo.load_table("v12")
    ).view(pd.DataFrame)


if __name__ == "__main__":
    assert qiime2.__version__.startswith("2022.")
    directory = Path(sys.argv[1])
    for name, debian_predictor in fit_predictors().items():
        debian_predictor.save(str(directory / f"{name}.qza"))
        predict_demo_study(debian_predictor).to_csv(directory / f"debian-{name}.csv")
        current_predictor = qiime2.Artifact.import_data(PREDICTOR_TYPES[name], directory / name)
        predict_demo_study(current_predictor).to_csv(directory / f"current-{name}.csv")
