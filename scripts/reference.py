"""Write docs/reference.md from the registered plugin.

Run it from the repository's root as `python -m scripts.reference`, with Debian's QIIME 2.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qiime2.sdk import PluginManager

REFERENCE_PAGE_PATH = Path(__file__).parents[1] / "docs" / "reference.md"

_INTRODUCTION = """\
# Reference of actions

Every action's options, by job. A job's main actions come first. `qiime seqembed ACTION --help`
shows the same, with an example, and `--output-dir FOLDER` stands for all of an action's `--o-`
options.

In the Artifact API, drop an option's prefix and write `_` for `-`; `--m-metadata-file` is
`metadata`. [Stored formats](formats.md) describes the plugin's own types, and
[inputs and limits](inputs.md) what is refused. `embed-sequences-in-parts`, `partition-sequences`
and `collate-sequence-embeddings` are described in [On a cluster](cluster.md).
"""

# In page order. A task's main actions come first, and then their steps.
_ACTIONS_BY_TASK = {
    "Combine studies": "harmonize-studies harmonize-tables summarize-harmonization",
    "Name reads": "classify-taxonomy prepare-reference",
    "Predict": """classify-samples regress-samples predict-samples evaluate-predictions
        explain-predictor summarize-predictor fit-sample-classifier fit-sample-regressor""",
    "Make and compare vectors": """embed-sequences embed-samples merge-sample-embeddings
        summarize-embeddings distances""",
    "Search and cluster": "search-sequences cluster-features pairwise-identity",
    "Classify sequences": "fit-token-classifier fit-kernel-classifier predict-sequences",
    "Train an encoder": """train-kmer-encoder summarize-encoder evaluate-encoder calibrate-encoder
        export-bundled-encoder train-word2vec pretrain-transformer finetune-transformer""",
    "Cut sequences into tokens": "train-tokenizer summarize-tokenizer count-tokens",
}


def render_reference_page() -> str:
    plugin = PluginManager().get_plugin(id="seqembed")
    actions = {name.replace("_", "-"): action for name, action in plugin.actions.items()}
    if unlisted := actions.keys() - " ".join(_ACTIONS_BY_TASK.values()).split():
        raise SystemExit(
            f"Add these actions to _ACTIONS_BY_TASK in scripts/reference.py: {sorted(unlisted)}"
        )
    table_of_contents = ["| Job | Action | Purpose |", "|---|---|---|"]
    sections = []
    for task, names in _ACTIONS_BY_TASK.items():
        for index, name in enumerate(name for name in names.split() if name in actions):
            action = actions[name]
            if index == 0:
                sections += ["", f"## {task}"]
            table_of_contents.append(
                _format_row("" if index else f"**{task}**", f"[`{name}`](#{name})", action.name)
            )
            sections += ["", f"### {name}", "", action.description, ""]
            sections += ["| Option | Type | Default | Meaning |", "|---|---|---|---|"]
            sections += _format_option_rows(action.signature)
    return "\n".join([_INTRODUCTION, *table_of_contents, *sections]) + "\n"


def _format_option_rows(signature: Any) -> Iterator[str]:
    """Yield a Markdown table row for each input, parameter and output of `signature`."""
    specs_by_prefix = {"i": signature.inputs, "p": signature.parameters, "o": signature.outputs}
    for prefix, specs in specs_by_prefix.items():
        for name, spec in specs.items():
            option = f"--{prefix}-{name.replace('_', '-')}"
            if spec.qiime_type.name == "Metadata":
                option = f"--m-{name}-file"
            elif spec.qiime_type.name == "Bool":
                option += f"`, `--p-no-{name.replace('_', '-')}"
            description = spec.description if spec.has_description() else "The report."
            yield _format_row(
                f"`{option}`", _format_type(spec.qiime_type), _format_default(spec), description
            )


def _format_type(qiime_type: Any) -> str:
    """Format `qiime_type` in QIIME 2's notation, with ranges and choices in words."""
    type_ast = qiime_type.to_ast()
    if type_ast.get("name") == "List":
        return f"list of {_format_type(qiime_type.fields[0])}"
    predicate = type_ast.get("predicate")
    if not predicate:
        return f"`{qiime_type}`"
    if "choices" in predicate:
        return ", ".join(f"`{choice}`" for choice in predicate["choices"])
    minimum, maximum = predicate["range"]
    return f"`{type_ast['name']}`, {minimum:,} " + (
        "or more" if maximum is None else f"to {maximum:,}"
    )


def _format_default(spec: Any) -> str:
    if not spec.has_default():
        return "required"
    return "optional" if spec.default is None else f"`{spec.default}`"


def _format_row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    REFERENCE_PAGE_PATH.write_text(render_reference_page(), encoding="utf-8")
