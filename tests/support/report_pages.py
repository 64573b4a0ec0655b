"""Reading what a report holds."""

import csv
from html.parser import HTMLParser
from pathlib import Path

from covey.analysis import tables
from covey.analysis.metrics import comparisons
from covey.analysis.plot import curves_chart, drawable
from covey.analysis.seeds import read_seeds
from covey.analysis.table_files import to_latex


def chart_of(runs):
    return curves_chart(drawable(comparisons(read_seeds(runs))))


def latex_of(runs):
    return to_latex([tables.score_table(compared) for compared in comparisons(read_seeds(runs))])


class Page(HTMLParser):
    """The tags, the pieces of text and the linked addresses in an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.texts = []
        self.sources = []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text.strip())


def table(path="report-table.csv"):
    """Return the rows of a report's CSV file, by task and method."""
    with open(path, newline="", encoding="utf-8") as file:
        return {(row["task"], row["method"]): row for row in csv.DictReader(file)}
