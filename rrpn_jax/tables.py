"""Rows of results as Markdown and as CSV. User-supplied names are escaped in both."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

Row = Mapping[str, object]
_DECIMALS = {"ssim": 4, "lpips": 4, "resnet": 4, "epe": 3}


def format_value(column: str, value: object) -> str:
    return f"{value:.{_DECIMALS.get(column, 2)}f}" if isinstance(value, float) else str(value)


def format_markdown(rows: Sequence[Row]) -> str:
    """A table that is aligned for a terminal too. A row may lack some columns."""
    columns = _list_columns(rows)
    lines = [columns, *([format_value(c, row.get(c, "")) for c in columns] for row in rows)]
    cells = [[_escape_markdown(cell) for cell in line] for line in lines]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    padded = (" | ".join(map(str.ljust, line, widths, strict=True)) for line in cells)
    return "\n".join(f"| {line} |" for line in padded)


def format_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, _list_columns(rows), lineterminator="\n")
    writer.writeheader()
    writer.writerows(
        {column: _escape_formula(value) for column, value in row.items()} for row in rows
    )
    return text.getvalue()


def format_table(rows: Sequence[Row], as_csv: bool) -> str:
    return format_csv(rows) if as_csv else format_markdown(rows) + "\n"


def _list_columns(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def _escape_markdown(cell: str) -> str:
    printable = "".join(character if character.isprintable() else "?" for character in cell)
    return re.sub(r"([\\|<\[*`&])", r"\\\1", printable)


def _escape_formula(value: object) -> object:
    """A spreadsheet would evaluate a cell that starts with =, +, - or @."""
    if not isinstance(value, str):
        return value
    text = value.encode(errors="replace").decode()
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
