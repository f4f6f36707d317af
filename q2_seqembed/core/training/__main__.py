"""Train without QIIME 2. Each command writes a directory that imports as an artifact."""

import argparse
import signal
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..base.devices import DEVICES
from ..base.runtime import Runtime, is_first_process
from ..base.storage import Bundle, Stored
from ..encoders.encoder import Encoder
from ..sequences.fasta import read_fasta
from ..sequences.packed import Sequences
from ..tokenizers.tokenizer import Tokenizer
from . import settings as trainer_settings

if TYPE_CHECKING:
    from .checkpoint import Checkpoint

_COMMANDS: dict[str, tuple[type[trainer_settings.TrainingSettings], str]] = {
    "kmer": (trainer_settings.KmerSettings, "train a k-mer encoder"),
    "tokenizer": (trainer_settings.TokenizerSettings, "train a tokenizer"),
    "word2vec": (trainer_settings.Word2VecSettings, "train a Word2Vec encoder"),
    "pretrain": (trainer_settings.PretrainSettings, "pretrain a transformer; repeat it to resume"),
    "finetune": (trainer_settings.FinetuneSettings, "fine-tune a transformer; repeat it to resume"),
}


def main() -> None:
    parser = _build_parser()
    options = parser.parse_args()
    settings_class = _COMMANDS[options.command][0]
    # Handle a scheduler's SIGTERM like Ctrl-C, so that partial output is removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if options.output.exists() and any(options.output.iterdir()):
            raise ValueError(
                f"output '{options.output}' is not empty. Pass a new or empty directory."
            )
        settings = settings_class(
            **{field.name: getattr(options, field.name) for field in fields(settings_class)}
        )
        settings_class.require_libraries()
        sequences = read_fasta(options.sequences)
        # Create it before training, so that an unwritable directory fails early.
        options.output.mkdir(parents=True, exist_ok=True)
        trained_model = _run_trainer(
            options, sequences, settings, Runtime(options.threads, options.device)
        )
        if is_first_process():
            trained_model.save(options.output)
            _get_checkpoint_path(options).unlink(missing_ok=True)
    except (ValueError, OSError, ImportError) as error:
        parser.exit(1, f"Error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "Interrupted.\n")


def _run_trainer(
    options: argparse.Namespace, sequences: Sequences, settings: Any, runtime: Runtime
) -> Stored:
    if options.command == "tokenizer":
        return Tokenizer.train(sequences, **vars(settings))
    if options.command == "kmer":
        from .kmer import train_kmer_encoder

        return train_kmer_encoder(sequences, settings, runtime)
    if options.command == "finetune":
        from .finetuning import finetune_transformer

        encoder = Encoder.load(options.encoder)
        teacher = options.teacher and Encoder.load(options.teacher)
        distances = options.distances and _read_distances(options.distances)
        checkpoint = _build_checkpoint(options, sequences, settings, encoder, teacher)
        return finetune_transformer(
            encoder, sequences, distances, teacher, settings, runtime, checkpoint
        )
    tokenizer = Tokenizer.load(options.tokenizer)
    if options.command == "word2vec":
        from .word2vec import train_word2vec

        return train_word2vec(sequences, tokenizer, settings, runtime)
    from .pretraining import pretrain_transformer

    checkpoint = _build_checkpoint(options, sequences, settings, tokenizer)
    return pretrain_transformer(sequences, tokenizer, settings, runtime, checkpoint)


def _get_checkpoint_path(options: argparse.Namespace) -> Path:
    output: Path = options.output.resolve()
    return output.with_name(f"{output.name}.checkpoint.safetensors")


def _build_checkpoint(
    options: argparse.Namespace, sequences: Sequences, settings: Any, *models: Stored | None
) -> "Checkpoint":
    """Return the run's checkpoint, keyed by a fingerprint of its inputs and `settings`."""
    from .checkpoint import Checkpoint

    parts = {
        str(index): model.to_bundle() for index, model in enumerate(models) if model is not None
    }
    distances = getattr(options, "distances", None)
    files = {"distances": distances.read_bytes()} if distances else {}
    arrays = {"codes": sequences.codes, "offsets": sequences.offsets}
    run_fingerprint = Bundle(vars(settings), arrays, files=files, parts=parts).compute_fingerprint()
    return Checkpoint(_get_checkpoint_path(options), run_fingerprint)


def _read_distances(path: Path) -> pd.DataFrame:
    """Read a square TSV distance matrix, labeled by sequence id on both axes."""
    table = pd.read_csv(path, sep="\t", converters={0: str}, keep_default_na=False)
    if list(table.iloc[:, 0]) != list(table.columns[1:]):
        raise ValueError(
            f"--distances {path} is not a distance matrix. Expected tab-separated text with the "
            "same ids, in the same order, in its first row and its first column."
        )
    return table.set_index(table.columns[0])


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, (settings_class, summary) in _COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.add_argument("sequences", type=Path, help="reference sequences, as FASTA")
        subparser.add_argument("output", type=Path, help="a new directory for the result")
        if name in ("word2vec", "pretrain"):
            subparser.add_argument("--tokenizer", type=Path, required=True, help="its directory")
        if name == "finetune":
            subparser.add_argument("--encoder", type=Path, required=True, help="its directory")
            subparser.add_argument(
                "--teacher", type=Path, help="the directory of a teacher encoder"
            )
            subparser.add_argument("--distances", type=Path, help="a distance matrix, as TSV")
        subparser.add_argument("--threads", type=int, default=0, help="default: every core")
        subparser.add_argument("--device", choices=DEVICES, default="auto")
        for field in fields(settings_class):
            flag_options = {"action": argparse.BooleanOptionalAction}
            parser_options: Any = flag_options if field.type is bool else {"type": field.type}
            help_text = field.metadata["description"].replace("%", "%%") + " Default: %(default)s."
            option = f"--{field.name.replace('_', '-')}"
            subparser.add_argument(option, default=field.default, help=help_text, **parser_options)
    return parser


if __name__ == "__main__":
    main()
