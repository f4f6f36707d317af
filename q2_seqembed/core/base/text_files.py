"""Opening user-supplied text files, which may be gzip-compressed."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO, cast


@contextmanager
def open_text(path: Path | str, format_name: str) -> Iterator[TextIO]:
    """Open a UTF-8 file, or a `.gz` of one. Anything else raises ValueError when it is read."""
    open_file = gzip.open if str(path).lower().endswith(".gz") else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig") as file:
            yield cast(TextIO, file)
    except (UnicodeDecodeError, gzip.BadGzipFile, EOFError) as error:
        raise ValueError(
            f"The {format_name} file {Path(path).name!r} is not UTF-8 text ({error}). Uncompress "
            "it, or export it as UTF-8 text."
        ) from error
