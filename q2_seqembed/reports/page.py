"""One self-contained HTML page, with a download for every table and figure."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..core.learning.metrics import Estimate
from .figures import render_svg

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEFAULT_MAX_ROWS = 30


class Page:
    """An HTML report. Add blocks in reading order, then call `write_html`. All text is escaped."""

    def __init__(self, title: str, summary: str, warnings: Iterable[str] = ()):
        self._header_fields = {"title": title, "verdict": summary, "warnings": list(warnings)}
        self._blocks: list[dict[str, Any]] = []
        self._files: dict[str, bytes] = {}

    def add_heading(self, text: str) -> None:
        self._blocks.append({"kind": "heading", "text": text})

    def add_paragraph(self, text: str, css_class: str = "") -> None:
        """Add a paragraph, whose class in the style sheet is `css_class`."""
        self._blocks.append({"kind": "text", "text": text, "style": css_class})

    def add_key_value_table(self, name: str, properties: Mapping[str, object]) -> None:
        """Add a two-column table of `properties`, downloadable as `name`.tsv."""
        rows = pd.DataFrame(
            {
                "Item": list(properties),
                "Value": [format_value(value) for value in properties.values()],
            }
        )
        self.add_table(name, rows, header=False)

    def add_table(
        self,
        name: str,
        rows: pd.DataFrame,
        caption: str = "",
        header: bool = True,
        max_rows: int = _DEFAULT_MAX_ROWS,
        note: str = "",
    ) -> None:
        """Add the first `max_rows` of `rows`, without the index. `name`.tsv has all rows.

        `caption` appears above the table, and `note` below it.
        """
        self._blocks.append(
            {
                "kind": "table",
                "caption": caption,
                "note": note,
                "header": list(rows.columns) if header else [],
                "rows": [
                    [(format_value(cell), not isinstance(cell, str)) for cell in row]
                    for row in rows.head(max_rows).itertuples(index=False)
                ],
                "hidden": max(len(rows) - max_rows, 0),
                "file": self._register_file(f"{name}.tsv", _format_tsv(rows)),
            }
        )

    def add_table_download(self, name: str, rows: pd.DataFrame, link_text: str) -> None:
        """Add a link to `rows` as the file `name`.tsv."""
        self.add_file_download(f"{name}.tsv", _format_tsv(rows), f"{link_text} (TSV)")

    def add_file_download(self, file_name: str, content: bytes, link_text: str) -> None:
        """Add a link to `content` as the file `file_name`."""
        self._blocks.append(
            {"kind": "download", "text": link_text, "file": self._register_file(file_name, content)}
        )

    def add_figure(
        self, name: str, caption: str, draw: Callable[[Axes], None], height: float = 3.6
    ) -> None:
        """Add the figure that `draw` plots, `height` inches tall, downloadable as `name`.svg.

        Consecutive figures appear side by side if the window is wide enough.
        """
        svg = render_svg(draw, height)
        if not self._blocks or self._blocks[-1]["kind"] != "figures":
            self._blocks.append({"kind": "figures", "figures": []})
        self._blocks[-1]["figures"].append(
            {
                "caption": caption,
                "data": base64.b64encode(svg).decode(),
                "file": self._register_file(f"{name}.svg", svg),
            }
        )

    def write_html(self, output_directory: Path | str) -> None:
        """Write index.html and every download to `output_directory`."""
        import jinja2  # Imported lazily, so that it does not slow every `qiime` command.

        loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
        environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
        html = environment.get_template("page.html").render(
            **self._header_fields, blocks=self._blocks
        )
        for file_name, content in {**self._files, "index.html": html.encode()}.items():
            (Path(output_directory) / file_name).write_bytes(content)

    def _register_file(self, file_name: str, content: bytes) -> str:
        self._files[file_name] = content
        return file_name


def format_value(value: object) -> str:
    """Format `value` for display; an `Estimate` includes its confidence interval."""
    if isinstance(value, Estimate):
        if not value.low < value.high:
            return format_value(value.value)
        # Adding zero turns -0.0 into 0.0.
        low, high = (round(bound, 3) + 0.0 for bound in (value.low, value.high))
        return f"{format_value(value.value)} ({low:.3f} to {high:.3f})"
    if isinstance(value, bool) or not pd.api.types.is_number(value):
        return str(value)
    number = float(value)  # type: ignore[arg-type]
    if number != number:
        return "n/a"
    if pd.api.types.is_integer(value) or abs(number) >= 1000:
        return f"{number:,.0f}"
    return f"{number:.3f}" if abs(number) >= 0.001 or not number else f"{number:.2g}"


def _format_tsv(rows: pd.DataFrame) -> bytes:
    """Return `rows` as TSV, with each `Estimate` column expanded to its value and bounds."""
    columns = []
    for name, column in rows.items():
        if len(column) and isinstance(column.iloc[0], Estimate):
            names = [name, f"{name}, 2.5%", f"{name}, 97.5%"]
            columns.append(pd.DataFrame(list(column), column.index).set_axis(names, axis=1))
        else:
            columns.append(
                (column.map(_escape_formula) if column.dtype.kind == "O" else column).to_frame()
            )
    flat_table = pd.concat(columns, axis=1).rename(columns=_escape_formula)
    return str(flat_table.to_csv(sep="\t", index=False, float_format="%.6g")).encode()


def _escape_formula(cell: object) -> object:
    """Prefix an apostrophe to a `cell` that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(cell, str) and re.match(r"[=+\-@\t\r](?![\d.]*$)", cell)
    return f"'{cell}" if is_formula else cell
