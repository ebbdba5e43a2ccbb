"""What the benchmark prints: Markdown tables, as docs/performance.md has them."""

import sys
from dataclasses import dataclass, field


def progress(text):
    """Say how far the benchmark is, apart from its tables."""
    print(text, file=sys.stderr, flush=True)


@dataclass
class Table:
    """Each row has a label and a figure for each database. With `columns` it has several for each."""

    title: str
    labels: tuple
    columns: tuple = ()
    rows: dict = field(default_factory=dict)

    def add(self, label, database, *figures):
        self.rows.setdefault(label, {})[database] = figures
        progress(f"  {', '.join(label)}: {' | '.join(figures)}")

    def lines(self, databases):
        if self.columns:
            yield (*self.labels, "Database", *self.columns)
            for database in databases:
                yield from ((*label, database, *row[database]) for label, row in self.rows.items() if database in row)
        else:
            yield (*self.labels, *databases)
            for label, row in self.rows.items():
                yield (*label, *(row.get(database, [""])[0] for database in databases))

    def markdown(self, databases):
        headings, *rows = self.lines(databases)
        lines = [f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *rows)]
        return "\n".join([f"## {self.title}", "", *lines, ""])
