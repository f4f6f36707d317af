import base64
import html
import re
from typing import ClassVar

import pandas as pd


class Report:
    """A visualization exported to `directory`, with accessors for its content."""

    exported_directories: ClassVar = []  # Of the reports that the current test exported.

    def __init__(self, visualization, directory):
        visualization.export_data(directory)
        self.exported_directories.append(directory)
        self.directory, self.html = (
            directory,
            (directory / "index.html").read_text(encoding="utf-8"),
        )

    def get_paragraphs(self, css_class):
        return [
            html.unescape(text)
            for text in re.findall(f'<p class="{css_class}">(.*)</p>', self.html)
        ]

    def read_table(self, name):
        return pd.read_csv(self.directory / f"{name}.tsv", sep="\t", converters={0: str})

    def get_figures(self):
        return [
            base64.b64decode(data).decode() for data in re.findall('base64,([^"]*)"', self.html)
        ]

    def get_links(self):
        return [
            link
            for link in re.findall('(?:href|src)="([^"]*)"', self.html)
            if not link.startswith("data:")
        ]
