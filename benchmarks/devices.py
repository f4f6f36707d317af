"""A transformer and k-mer training on the CPU and on CUDA. It needs no QIIME 2."""

import argparse
import time
from collections.abc import Callable

import numpy as np

from q2_seqembed.core.base.runtime import Runtime
from q2_seqembed.core.encoders.embedding import encode_sequences
from q2_seqembed.core.sequences.fasta import read_fasta
from q2_seqembed.core.sequences.packed import Sequences
from q2_seqembed.core.sequences.regions import extract_region
from q2_seqembed.core.tokenizers.tokenizer import Tokenizer
from q2_seqembed.core.training.augmentation import NeighborIndex
from q2_seqembed.core.training.kmer import fit_kmer_model
from q2_seqembed.core.training.pretraining import initialize_transformer
from q2_seqembed.core.training.settings import KmerSettings, PretrainSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("genes", help="such as build/greengenes/training.fasta")
    sequences, rng = read_fasta(parser.parse_args().genes), np.random.default_rng(0)
    sequences = sequences.take(rng.permutation(len(sequences)))
    training_sequences = sequences.take(np.arange(2000))
    reads = extract_region(sequences.take(np.arange(20_000, len(sequences))), "V4")
    relatives = NeighborIndex.from_references(training_sequences, rng, Runtime())
    transformer = initialize_transformer(
        Tokenizer.train(training_sequences.take(np.arange(300)), "bpe", 4096, 0, 0),
        PretrainSettings(),
    )[0]

    def take_reads(item_count: int) -> Sequences:
        return reads.take(np.arange(item_count) % len(reads))

    jobs: dict[str, tuple[int, Callable[[int, Runtime], object]]] = {
        "V4 reads, transformer": (
            10_000,
            lambda count, runtime: encode_sequences(take_reads(count), transformer, runtime),
        ),
        "k-mer training steps": (
            20,
            lambda count, runtime: fit_kmer_model(
                training_sequences, relatives, KmerSettings(steps=count), rng, runtime
            ),
        ),
    }
    for name, (item_count, job) in jobs.items():
        seconds = {}
        for device in ("cpu", "cuda"):
            job(item_count // 20, Runtime(device=device))
            start = time.perf_counter()
            job(item_count, Runtime(device=device))
            seconds[device] = round(time.perf_counter() - start, 2)
        print(f"{item_count:,} {name}, seconds: {seconds}", flush=True)


if __name__ == "__main__":
    main()
