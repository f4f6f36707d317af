"""An interrupted run leaves no partial output."""

import os
import pty
import select
import signal
import subprocess
import sys
import termios

import pytest

from q2_seqembed.core.tokenizers.tokenizer import Tokenizer
from q2_seqembed.plugin import demo

from ..helpers import DEMO_DIRECTORY
from .test_command_line import ENVIRONMENT, run_command

TRAINING_MODULE = "q2_seqembed.core.training"
LONG_TRAINING_OPTIONS = {"steps": 10**9, "k": 5, "width": 8, "batch-size": 8, "threads": 1}


def interrupt_training(command, signal_number):
    """Send `signal_number` once the command's progress bar appears, and return its exit status."""
    master_fd, slave_fd = pty.openpty()
    termios.tcsetwinsize(slave_fd, (24, 80))
    with subprocess.Popen(
        list(map(str, command)),
        env=ENVIRONMENT,
        stderr=slave_fd,
        # A background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(slave_fd)
        try:
            output = b""
            while b"Training" not in output:
                assert select.select([master_fd], [], [], 120)[0], output
                output += os.read(master_fd, 4096)
            process.send_signal(signal_number)
            return process.wait(60)
        finally:
            process.kill()
            os.close(master_fd)


def test_interrupted_action_leaves_no_output(tmp_path):
    sequences_path, output_directory = (
        demo.load_sequences().save(str(tmp_path / "reads.qza")),
        tmp_path / "out",
    )
    output_directory.mkdir()
    command = [
        "qiime",
        "seqembed",
        "train-kmer-encoder",
        "--i-sequences",
        sequences_path,
        "--verbose",
    ]
    command += [
        "--o-encoder",
        output_directory / "encoder.qza",
        *(f"--p-{name}={value}" for name, value in LONG_TRAINING_OPTIONS.items()),
    ]
    assert interrupt_training(command, signal.SIGINT) == 1
    assert list(output_directory.iterdir()) == []


def test_cli_interrupted_during_training_leaves_no_output(tmp_path):
    command = [
        sys.executable,
        "-m",
        TRAINING_MODULE,
        "kmer",
        DEMO_DIRECTORY / "v4-sequences.fasta",
        tmp_path / "out",
    ]
    command += [f"--{name}={value}" for name, value in LONG_TRAINING_OPTIONS.items()]
    assert interrupt_training(command, signal.SIGTERM) == 130
    assert list(tmp_path.rglob("*")) == [tmp_path / "out"]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_cli_interrupted_during_save_removes_partial_output(tmp_path, name):
    # The first checksum is computed after the model is written and before its manifest is.
    code = f"""
import runpy, signal
from q2_seqembed.core.base import storage
signal.signal(signal.SIGINT, signal.default_int_handler)
storage._checksum = lambda path: signal.raise_signal(signal.{name})
runpy.run_module("{TRAINING_MODULE}", run_name="__main__")
"""
    arguments = ["tokenizer", DEMO_DIRECTORY / "v4-sequences.fasta", tmp_path, "--vocab-size=16"]
    process = run_command(sys.executable, "-c", code, *arguments)
    assert (process.returncode, process.stderr) == (130, "Interrupted.\n")
    assert list(tmp_path.iterdir()) == []
    run_command(sys.executable, "-m", TRAINING_MODULE, *arguments, check=True)
    assert len(Tokenizer.load(tmp_path)) == 16
