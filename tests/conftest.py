import os

# Tests run in parallel, and idle BLAS threads busy-wait.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pandas as pd
import pytest
from hypothesis import settings

from q2_seqembed.core.base.extras import MissingExtraError, is_installed
from q2_seqembed.core.encoders.embedding import embed_sequences
from q2_seqembed.core.encoders.encoder import Encoder
from q2_seqembed.core.samples.embedding.embeddings import embed_samples
from q2_seqembed.core.samples.settings import SampleSettings
from q2_seqembed.core.sequences.fasta import read_fasta
from q2_seqembed.core.tokenizers.tokenizer import Tokenizer

from .helpers import CPU, DEMO_DIRECTORY, load_study

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# The default install has no training libraries. Tests that need them are ignored or skipped.
if not is_installed("torch"):
    collect_ignore = [f"core/test_{name}.py" for name in ("devices", "training", "transformer")]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call():
        try:
            return (yield)
        except MissingExtraError as error:
            pytest.skip(str(error))

    pytest_runtest_setup = pytest_runtest_call


@pytest.fixture(scope="session")
def encoder():
    return Encoder.get_or_bundled(None)


@pytest.fixture(scope="session")
def genes():
    return read_fasta(DEMO_DIRECTORY / "genes.fasta")


@pytest.fixture(scope="session")
def taxa():
    return pd.read_csv(DEMO_DIRECTORY / "taxonomy.tsv", sep="\t", dtype=str).set_index(
        "Feature ID"
    )["Taxon"]


@pytest.fixture(scope="session")
def bpe(genes):
    return Tokenizer.train(genes, "bpe", 512, 0, 0)


@pytest.fixture(scope="session")
def v4():
    return load_study("v4")


@pytest.fixture(scope="session")
def v12():
    return load_study("v12")


@pytest.fixture(scope="session")
def features(v4, encoder):
    return embed_sequences(v4.sequences, encoder, CPU)


@pytest.fixture(scope="session")
def samples(v4, features):
    return embed_samples(v4.counts, features, SampleSettings(), CPU)
