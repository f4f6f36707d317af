"""Parsing the records of a fit from format 1, which stored them as sentences under `about`."""

import re
from typing import Any

_VOTER_PATTERN = r"(logistic|svm|2-svm) \(lambda ([^)]+)\) on ([\w=+ -]+)"
_ENSEMBLE_PATTERN = (
    rf"The model(?: for (.+?))? is (?:the majority vote of )?((?:{_VOTER_PATTERN}(?:; )?)+)\."
)
_TOKEN_MODEL_PATTERN = (
    r"The model is ([\w ]+) on the counts of ([\d,]+) tokens \((.+)\)(?:, chosen by (\w+))?\."
)


def parse_fit_fields(about: dict[str, Any]) -> dict[str, Any]:
    """Return format 2's fields `fit` and `validation`.

    Predictions by an earlier model had no validation, and did not record its label or class sizes.
    """
    earlier_fit = re.match(r"A model fitted earlier, on ([\d,]+)", about["validation"])
    fit = {
        "label": about.get("label", ""),
        "size": _parse_integer(earlier_fit[1]) if earlier_fit else about["samples"],
        "class_sizes": about.get("class sizes", []),
        "method": _parse_method(about),
        "rank": about.get("rank"),
    }
    return {"fit": fit, "validation": None if earlier_fit else _parse_validation(about)}


def parse_inverse_regularization(description: str) -> float:
    """Return the C of the linear model in `description`, or 0 if it has none."""
    match = re.search(r"regression \(C = ([^)]+)\)", description)
    return float(match[1]) if match else 0.0


def _parse_method(about: dict[str, Any]) -> dict[str, Any]:
    text = about["model"]
    if "priors" in about:
        encoder, aggregation = re.findall(r"by encoder (\w+) with (\w+)", text)[0]
        forests = ("random-forest", "extra-trees")
        return {
            "strength": parse_inverse_regularization(text),
            "forests": [name for name in forests if name.replace("-", " ") in text],
            "priors": about["priors"] or None,
            "encoder": encoder,
            "aggregation": aggregation,
            "sampling_depth": about["sampling depth"],
        }
    if match := re.fullmatch(_TOKEN_MODEL_PATTERN, text):
        return {
            "estimator": "naive-bayes" if match[1] == "naive Bayes" else "random-forest",
            "tokens": _parse_integer(match[2]),
            "tokenizer": match[3],
            "selection": (match[4] or "none").lower(),
        }
    voters = {
        match[1] or "": [
            {"solver": solver, "penalty": float(penalty), "kernel": kernel}
            for solver, penalty, kernel in re.findall(_VOTER_PATTERN, match[2])
        ]
        for match in re.finditer(_ENSEMBLE_PATTERN, text, re.DOTALL)
    }
    return {"voters": voters}


def _parse_validation(about: dict[str, Any]) -> dict[str, Any]:
    text = about["validation"]
    fold_counts = [int(number) for number in re.findall(r"\d+", text)]
    return {
        "plan": {
            "folds": fold_counts[0],
            "asked": fold_counts[-1],
            "by_study": "studies was left out" in text,
            "grouped": "in one fold" in text,
        },
        "measure": about["measure"],
        "score": about["scores"][0],
        "repeats": about["scores"][1:],
        "shuffles": about.get("shuffled scores", []),
    }


def _parse_integer(text: str) -> int:
    return int(text.replace(",", ""))
