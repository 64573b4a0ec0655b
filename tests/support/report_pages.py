"""Reading what a report holds."""

import csv
from html.parser import HTMLParser
from pathlib import Path

from covey.analysis import tables
from covey.analysis.comparison import read_seeds
from covey.analysis.latex import to_latex
from covey.analysis.metrics import comparisons
from covey.analysis.plot import curves, drawable


def chart_of(runs):
    return curves(drawable(comparisons(read_seeds(runs))))


def latex_of(runs):
    return to_latex([tables.table_of(x) for x in comparisons(read_seeds(runs))])


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text.strip())


def table(path="report-table.csv"):
    with open(path, newline="", encoding="utf-8") as file:
        return {(row["task"], row["method"]): row for row in csv.DictReader(file)}
