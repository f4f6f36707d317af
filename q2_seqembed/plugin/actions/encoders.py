"""Training and calibrating encoders. The trainers import torch, so they are imported lazily."""

import skbio
from q2_types.distance_matrix import DistanceMatrix

from ...core.base.runtime import Runtime
from ...core.encoders.encoder import Encoder
from ...core.sequences.packed import Sequences
from ...core.tokenizers.tokenizer import Tokenizer
from ...core.training import settings as trainer_settings
from .. import examples, types
from .. import parameters as shared
from ..registration import ActionRegistry, ArgumentSpec

registry = ActionRegistry()

_TRAINED_ENCODER = ArgumentSpec(
    types.SequenceEncoder, "The encoder, usable wherever the bundled one is."
)


@registry.register_method(
    name="Export the bundled 16S encoder",
    description="Write the encoder that is used whenever none is given, to keep it with a project "
    "or as the teacher of finetune-transformer. It was trained on Greengenes 13_8 (CC BY-SA 3.0).",
    inputs={},
    parameters={},
    outputs={"encoder": ArgumentSpec(types.SequenceEncoder, "The bundled encoder.")},
    citations=["mcdonald2012"],
    example=examples.export_bundled_encoder,
)
def export_bundled_encoder() -> Encoder:
    return Encoder.get_or_bundled(None)


@registry.register_method(
    name="Train an encoder for another marker gene, such as ITS",
    description="An encoder turns sequences into vectors, and the bundled one knows only 16S. "
    "Train one for your own marker gene, such as ITS or 18S, and pass it to the other actions. It "
    "needs no taxonomy: it learns to place every read where its whole gene belongs, by identity. "
    "The k-mer encoder is the quickest to train and to use, and the most accurate.",
    inputs={"sequences": shared.TRAINING_SEQUENCES},
    parameters=shared.RUNTIME,
    outputs={"encoder": _TRAINED_ENCODER},
    citations=["manuele2021", "paszke2019"],
    example=examples.train_kmer_encoder,
)
def train_kmer_encoder(
    sequences: Sequences,
    settings: trainer_settings.KmerSettings,
    threads: int = 0,
    device: str = "auto",
) -> Encoder:
    settings.require_libraries()
    from ...core.training import kmer

    return kmer.train_kmer_encoder(sequences, settings, Runtime(threads, device))


@registry.register_method(
    name="Train a Word2Vec encoder, as a baseline",
    description="Learn a vector for each token from its neighbours, and average them over a "
    "sequence by smooth inverse frequency (SIF). It does not link different regions of a gene. "
    "For everyday use, train-kmer-encoder is better.",
    inputs={"sequences": shared.TRAINING_SEQUENCES, "tokenizer": shared.TOKENIZER},
    parameters=shared.THREADS,
    outputs={"encoder": _TRAINED_ENCODER},
    citations=["manuele2021", "mikolov2013", "arora2017", "rehurek2010"],
    example=examples.train_word2vec,
)
def train_word2vec(
    sequences: Sequences,
    tokenizer: Tokenizer,
    settings: trainer_settings.Word2VecSettings,
    threads: int = 0,
) -> Encoder:
    settings.require_libraries()
    from ...core.training import word2vec

    return word2vec.train_word2vec(sequences, tokenizer, settings, Runtime(threads, "cpu"))


@registry.register_method(
    name="Train a transformer encoder, first stage",
    description="Train a RoBERTa language model to guess hidden tokens of the sequences, and keep "
    "the weights that do best on held-out ones. Its vectors become useful with "
    "finetune-transformer. A large reference database needs a GPU.",
    inputs={"sequences": shared.TRAINING_SEQUENCES, "tokenizer": shared.TOKENIZER},
    parameters=shared.RUNTIME,
    outputs={"encoder": _TRAINED_ENCODER},
    citations=["manuele2021", "liu2019", "wolf2020"],
    example=examples.pretrain_transformer,
)
def pretrain_transformer(
    sequences: Sequences,
    tokenizer: Tokenizer,
    settings: trainer_settings.PretrainSettings,
    threads: int = 0,
    device: str = "auto",
) -> Encoder:
    settings.require_libraries()
    from ...core.training import pretraining

    return pretraining.pretrain_transformer(
        sequences, tokenizer, settings, Runtime(threads, device)
    )


@registry.register_method(
    name="Train a transformer encoder, second stage",
    description="Train a transformer so that the vectors of two sequences are as close as the "
    "sequences are alike, and keep the weights that do best on held-out sequences.",
    inputs={
        "encoder": ArgumentSpec(types.SequenceEncoder, "A pretrained or imported transformer."),
        "sequences": shared.TRAINING_SEQUENCES,
        "distances": ArgumentSpec(
            DistanceMatrix,
            "Distances between the sequences, such as a tree's, to learn instead of identity.",
        ),
        "teacher": ArgumentSpec(
            types.SequenceEncoder, "An encoder to imitate as well, which speeds up learning a lot."
        ),
    },
    parameters=shared.RUNTIME,
    outputs={"finetuned_encoder": _TRAINED_ENCODER},
    citations=["manuele2021", "reimers2019"],
    example=examples.finetune_transformer,
)
def finetune_transformer(
    encoder: Encoder,
    sequences: Sequences,
    settings: trainer_settings.FinetuneSettings,
    distances: skbio.DistanceMatrix | None = None,
    teacher: Encoder | None = None,
    threads: int = 0,
    device: str = "auto",
) -> Encoder:
    settings.require_libraries()
    from ...core.training import finetuning

    distance_frame = None if distances is None else distances.to_data_frame()
    runtime = Runtime(threads, device)
    return finetuning.finetune_transformer(
        encoder, sequences, distance_frame, teacher, settings, runtime
    )


@registry.register_method(
    name="Ready an imported encoder, or adapt one to a habitat",
    description="Learn from reference sequences how to recognise the marker gene, the groups of "
    "related organisms (landmarks) in which reads are counted, and the identity to expect of two "
    "vectors. Every trainer ends with this; an imported model needs it. Calibrating on the "
    "organisms of one habitat tells them apart more finely.",
    inputs={
        "encoder": ArgumentSpec(types.SequenceEncoder, "The encoder to calibrate."),
        "sequences": shared.TRAINING_SEQUENCES,
    },
    parameters=shared.RUNTIME,
    outputs={"calibrated_encoder": _TRAINED_ENCODER},
    citations=["rognes2016"],
    example=examples.calibrate_encoder,
)
def calibrate_encoder(
    encoder: Encoder,
    sequences: Sequences,
    settings: trainer_settings.CalibrationSettings,
    threads: int = 0,
    device: str = "auto",
) -> Encoder:
    from ...core.training import calibration

    return calibration.calibrate_encoder(encoder, sequences, settings, Runtime(threads, device))
