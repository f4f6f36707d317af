"""Writing files into a user's directory, so that nothing is stale and nothing of theirs is lost."""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from ..core.base.messages import format_examples

_CHECKSUM_FILE_NAME = ".seqembed-report.json"


def replace_report(write_files: Callable[[Path], None], output_directory: Path) -> None:
    """Replace the report in `output_directory`, if any, with the files that `write_files` makes.

    The checksums of a report's files are stored beside it. A file that does not match them is the
    user's: if it would be overwritten or left stale, nothing is written.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_files(Path(temporary_directory))
        contents = {path.name: path.read_bytes() for path in Path(temporary_directory).iterdir()}
    checksum_path = output_directory / _CHECKSUM_FILE_NAME
    checksums = json.loads(checksum_path.read_text()) if checksum_path.exists() else {}
    existing_paths = [
        path for path in output_directory.glob("*") if path.name in contents | checksums
    ]
    conflicts = sorted(
        path.name
        for path in existing_paths
        if not path.is_file() or _compute_checksum(path.read_bytes()) != checksums.get(path.name)
    )
    if conflicts:
        raise FileExistsError(
            f"The report's directory {str(output_directory)!r} has files that would be replaced, "
            f"and that were edited or are not from write_report: {format_examples(conflicts)}. "
            "Move them, or pass a new directory."
        )
    output_directory.mkdir(parents=True, exist_ok=True)
    for path in existing_paths:
        path.unlink()
    checksum_path.write_text(
        json.dumps({name: _compute_checksum(contents[name]) for name in sorted(contents)})
    )
    for name, content in contents.items():
        (output_directory / name).write_bytes(content)


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
