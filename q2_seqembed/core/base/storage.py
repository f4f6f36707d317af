"""The storage format: a directory of `.npy` arrays and TSV tables with a JSON manifest.

QIIME 2 does not validate an artifact when it loads one, so every file is validated on reading.
"""

from __future__ import annotations

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

if TYPE_CHECKING:
    from typing_extensions import Self

FORMAT_VERSION = 3
MANIFEST_FILENAME = "manifest.json"

_COLUMN_TYPES = {"O": "text", "f": "real", "i": "integer", "b": "boolean"}
# Floats are read as text first, since the pandas parser can change their last digit.
_DTYPES = {"text": object, "real": object, "integer": "int64", "boolean": bool}

T = TypeVar("T")


@dataclass
class Bundle:
    """A stored directory in memory.

    `fields` is JSON data, `files` are raw bytes, and `parts` are subdirectories.
    """

    fields: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    parts: dict[str, Bundle] = field(default_factory=dict)

    @classmethod
    def from_sparse(cls, matrix: sparse.csr_matrix) -> Bundle:
        arrays = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
        return cls({"shape": [int(size) for size in matrix.shape]}, arrays)

    def to_sparse(self) -> sparse.csr_matrix:
        row_count, column_count = self.fields["shape"]
        indices = self.get_indices("indices", column_count)
        arrays = self.get_array("data", np.floating, len(indices)), indices
        row_offsets = self.get_offsets("indptr", len(indices))
        return sparse.csr_matrix((*arrays, row_offsets), shape=(row_count, column_count))

    def get_array(self, name: str, dtype: type, *shape: int | None) -> np.ndarray:
        """Return the array `name`, validated against `dtype` and `shape`. None matches any size."""
        array = self.arrays[name]
        require_valid(
            np.issubdtype(array.dtype, dtype)
            and array.ndim == len(shape)
            and all(
                size in (None, actual_size)
                for size, actual_size in zip(shape, array.shape, strict=True)
            ),
            f"{name}.npy has dtype {array.dtype} and shape {array.shape}, which is inconsistent "
            "with the other stored data",
        )
        return array

    def get_indices(self, name: str, size: int) -> np.ndarray:
        """Return the 1-D integer array `name`, validated to lie in `range(size)`."""
        array = self.get_array(name, np.signedinteger, None)
        require_valid(
            ((array >= 0) & (array < size)).all(), f"{name}.npy has an index out of range"
        )
        return array

    def get_offsets(self, name: str, size: int) -> np.ndarray:
        """Return the array `name`, validated as non-decreasing offsets from 0 to `size`."""
        array = self.get_indices(name, size + 1)
        require_valid(
            list(array[:1]) == [0] and array[-1] == size and (np.diff(array) >= 0).all(),
            f"{name}.npy has offsets that do not increase from 0 to {size}",
        )
        return array

    def compute_fingerprint(self) -> str:
        """Return a digest of everything except `tables`, independent of library versions."""
        digest = hashlib.sha256(json.dumps(self.fields, sort_keys=True).encode())
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name}{array.dtype.str}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        for name, content in sorted(self.files.items()):
            digest.update(name.encode() + content)
        for name, part in sorted(self.parts.items()):
            digest.update(f"{name}{part.compute_fingerprint()}".encode())
        return digest.hexdigest()[:16]


class Stored:
    """Base class of storable objects. Subclasses set `kind` and convert to and from a `Bundle`."""

    kind: ClassVar[str]

    def to_bundle(self) -> Bundle:
        raise NotImplementedError

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        raise NotImplementedError

    def save(self, directory: Path | str) -> None:
        """Write to `directory`. On failure or interruption, remove the files that were added."""
        directory = Path(directory)
        existing_paths = set(directory.glob("*"))
        try:
            _write_bundle(
                self.to_bundle(), directory, {"format_version": FORMAT_VERSION, "kind": self.kind}
            )
        except BaseException:
            for path in set(directory.glob("*")) - existing_paths:
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)
            raise

    @classmethod
    def load(cls, directory: Path | str) -> Self:
        manifest = read_manifest(Path(directory), cls.kind)
        with _wrap_corruption_errors(cls.kind):
            bundle = _read_bundle(Path(directory), manifest)
            if (format_version := int(manifest["format_version"])) < FORMAT_VERSION:
                from ..migration.upgrades import upgrade_bundle  # That package imports this module.

                upgrade_bundle(bundle, cls.kind, format_version)
            return cls.from_bundle(bundle)


def read_manifest(directory: Path, kind: str) -> dict[str, Any]:
    """Return the manifest in `directory`, after validating its format version and `kind`."""
    with _wrap_corruption_errors(kind):
        manifest: dict[str, Any] = _read_json(directory)
        version = int(manifest["format_version"])
        stored_kind = manifest["kind"]
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The {kind} has format_version {version}, and this q2-seqembed reads up to "
            f"{FORMAT_VERSION}. Upgrade q2-seqembed."
        )
    if stored_kind != kind:
        raise ValueError(f"Expected stored data of the kind {kind!r}, but found {stored_kind!r}.")
    return manifest


def require_valid(condition: object, message: str) -> None:
    """Raise ValueError(message) unless `condition` holds. For validation in `from_bundle`."""
    if not condition:
        raise ValueError(message)


@contextmanager
def wrap_read_errors(subject: str, remedy: str) -> Iterator[None]:
    """Re-raise errors from reading files as ValueError("<subject>: <cause>. <remedy>")."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # Some parsers raise no more specific type.
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{subject}: {cause}. {remedy}") from error


def read_file(directory: Path, relative_path: str, parse: Callable[[bytes], T]) -> T:
    """Apply `parse` to the bytes of a file under `directory`. Errors name `relative_path`."""
    content = reduce(_resolve_child, relative_path.split("/"), directory).read_bytes()
    try:
        return parse(content)
    except Exception as error:
        raise ValueError(f"{relative_path} cannot be read ({error})") from error


def _wrap_corruption_errors(kind: str) -> AbstractContextManager[None]:
    return wrap_read_errors(
        f"The stored {kind} is damaged", "Copy it again from its source, or remake it."
    )


def _write_bundle(bundle: Bundle, directory: Path, header: dict[str, Any]) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, array in bundle.arrays.items():
        np.save(directory / f"{name}.npy", array, allow_pickle=False)
    for name, table in bundle.tables.items():
        table.to_csv(directory / f"{name}.tsv", sep="\t", index_label="id", lineterminator="\n")
    for name, content in bundle.files.items():
        (directory / name).write_bytes(content)
    for name, part in bundle.parts.items():
        _write_bundle(part, directory / name, {})
    manifest = {
        **header,
        "fields": bundle.fields,
        "arrays": {name: _checksum(directory / f"{name}.npy") for name in bundle.arrays},
        "tables": {name: _checksum(directory / f"{name}.tsv") for name in bundle.tables},
        "columns": {
            name: [_COLUMN_TYPES[dtype.kind] for dtype in table.dtypes]
            for name, table in bundle.tables.items()
        },
        "files": {name: _checksum(directory / name) for name in bundle.files},
        "parts": list(bundle.parts),
    }
    manifest["checksum"] = _hash_manifest(json.loads(json.dumps(manifest)))
    # Written last, so that an interrupted write is never read as complete.
    (directory / MANIFEST_FILENAME).write_text(
        json.dumps(manifest, indent=1) + "\n", encoding="utf-8"
    )


def _read_bundle(directory: Path, manifest: dict[str, Any]) -> Bundle:
    def iter_verified_files(section: str, suffix: str) -> Iterator[tuple[str, Path]]:
        for name, checksum in manifest[section].items():
            path = _resolve_child(directory, name + suffix)
            require_valid(_checksum(path) == checksum, f"{path.name} is truncated or was changed")
            yield name, path

    # The checksum is optional, so that a manifest can be edited deliberately.
    digest = _hash_manifest({key: value for key, value in manifest.items() if key != "checksum"})
    require_valid(manifest.get("checksum", digest) == digest, f"a {MANIFEST_FILENAME} was changed")
    part_directories = {name: _resolve_child(directory, name) for name in manifest["parts"]}
    return Bundle(
        manifest["fields"],
        {name: _read_array(path) for name, path in iter_verified_files("arrays", ".npy")},
        {
            name: _read_table(path, manifest["columns"][name])
            for name, path in iter_verified_files("tables", ".tsv")
        },
        {name: path.read_bytes() for name, path in iter_verified_files("files", "")},
        {name: _read_bundle(path, _read_json(path)) for name, path in part_directories.items()},
    )


def _resolve_child(directory: Path, name: str) -> Path:
    require_valid(
        name == Path(name).name and name not in ("", ".."), f"{name!r} is not a file name"
    )
    require_valid((directory / name).exists(), f"{name} is missing")
    return directory / name


def _read_json(directory: Path) -> Any:
    return read_file(directory, MANIFEST_FILENAME, json.loads)


def _read_array(path: Path) -> np.ndarray:
    array = np.load(path, allow_pickle=False)
    if array.dtype.kind == "f":
        blocks = np.array_split(array.reshape(-1), array.size // 2**22 + 1)
        require_valid(
            all(np.isfinite(block).all() for block in blocks),
            f"{path.name} holds non-finite values",
        )
    return array


def _read_table(path: Path, column_types: list[str]) -> pd.DataFrame:
    # Address columns by position, since their names can be arbitrary user text.
    table = pd.read_csv(
        path,
        sep="\t",
        lineterminator="\n",
        dtype=dict(enumerate(_DTYPES[name] for name in ["text", *column_types])),
        keep_default_na=False,
        na_values={column: [""] for column, name in enumerate(column_types, 1) if name == "real"},
    ).set_index("id")
    float_columns = [
        column for column, name in zip(table, column_types, strict=True) if name == "real"
    ]
    table = table.astype(dict.fromkeys(float_columns, float))
    require_valid(table.index.is_unique, f"{path.name} has duplicate ids")
    return table


def _hash_manifest(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def _checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**18):
            digest.update(block)
    return digest.hexdigest()
