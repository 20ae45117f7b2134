"""Which rows of the page a log replaces."""

import runpy
from pathlib import Path

merged = runpy.run_path(str(Path(__file__).parent.parent / "publish.py"))["merged"]

PAGE = """Text | with a bar.

| Job | Ours | Ratio | CPU | Ratio |
| --- | --: | --: | --: | --: |
| a | 1 | 2 | 3 | 4 |
| b | 5 |  | 7 | 8 |

| Site | Drops |
| --- | --: |
| a | 9 |
"""


def test_only_the_measured_rows_change():
    log = """NVIDIA H100
| Job | Ours | Ratio | CPU | Ratio |
| --- | --: | --: | --: | --: |
b: a peer was left out
| b | 50 | 60 |  | 80 |
| c | 0 | 0 | 0 | 0 |
| Site | Seconds | Drops |
| --- | --: | --: |
| a | 10 | 0 |
"""
    wanted = PAGE.replace("5 |  | 7 | 8", "50 | 60 |  | 80").replace("| 9 |", "| 0 |")
    assert merged(PAGE, log) == (wanted, ["c"])


def test_a_table_with_other_columns_is_not_taken():
    assert merged(PAGE, "| Site | Cores |\n| --- | --: |\n| a | 1 |") == (PAGE, ["a"])
