"""Writes the rows of a benchmark's log over those in docs/performance.md, and leaves the others.

Usage: publish.py LOG

A table of the page takes rows from one in the log that has the same heading and all of its columns.
"""

import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs/performance.md"


def cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip()[1:-1].split("|")]


def rows_of(lines: list[str]) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yields each row's line number, its table's columns, and its cells.

    A log has other lines between its rows, so a table ends only where the next one begins.
    """
    columns: list[str] = []
    for number, (line, following) in enumerate(pairwise([*lines, ""])):
        if following.startswith("| ---"):
            columns = cells(line)
        elif line.startswith("| ") and not line.startswith("| ---"):
            yield number, columns, cells(line)


def merged(page: str, log: str) -> tuple[str, list[str]]:
    """Gives the new page, and the titles of the log's rows that it has no place for."""
    measured = {
        (columns[0], row[0]): (columns, row) for _, columns, row in rows_of(log.splitlines())
    }
    lines, unplaced = page.splitlines(), dict(measured)
    for number, columns, row in list(rows_of(lines)):
        new_columns, new_row = measured.get((columns[0], row[0]), ([], []))
        if columns != new_columns:
            # A column's name may stand twice, so only whole tables go by position.
            if not set(columns) <= set(new_columns):
                continue
            new_row = [new_row[new_columns.index(column)] for column in columns]
        lines[number] = f"| {' | '.join(new_row)} |"
        unplaced.pop((columns[0], row[0]), None)
    return "\n".join(lines) + "\n", [title for _, title in unplaced]


def main(log: str) -> None:
    page, unplaced = merged(PAGE.read_text(), Path(log).read_text())
    PAGE.write_text(page)
    if unplaced:
        sys.exit("Add these rows by hand: " + "; ".join(unplaced))


if __name__ == "__main__":
    main(*sys.argv[1:])
