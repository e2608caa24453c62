"""Numbers and text from CSV files as people save them. What could be read in two ways is refused, not guessed."""

from __future__ import annotations

import csv
import io
import re
from typing import NamedTuple

from tfrt.errors import Error

_DELIMITERS = "\t;|,"
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE | re.ASCII)
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_COMMENT = re.compile(r"\s*#+(\s|$)")
_NO_VALUE = re.compile(r"#[A-Z/0]+[!?]?|n/?a|null|none", re.IGNORECASE)  # what spreadsheets put in place of a number
_BOOLEANS = {"true": True, "false": False}

Number = int | float | bool


class Row(NamedTuple):
    line: int
    cells: list[str]


def split_rows(text: str, name: str) -> list[Row]:
    """The table without its blank rows and blank columns."""
    text = text.rstrip("\x1a")
    declared = re.match(r'"?sep=(.)"?\n', text)
    unquoted = re.sub(r'"[^"]*"', "", text)
    # The last line decides, because a title above the table may hold anything.
    last_line = next((line for line in reversed(unquoted.split("\n")) if line.strip()), "")
    delimiter = declared[1] if declared else next((mark for mark in _DELIMITERS if mark in last_line), "\t")
    try:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=False)
        rows = [Row(reader.line_num, cells) for cells in reader][bool(declared) :]
    except (csv.Error, ValueError) as error:
        raise Error(f"'{name}' is not valid CSV: {error}") from None
    rows = [row for row in rows if any(cell.strip() for cell in row.cells)]
    filled = {index for row in rows for index, cell in enumerate(row.cells) if cell.strip()}
    return [Row(row.line, [cell for index, cell in enumerate(row.cells) if index in filled]) for row in rows]


def _clean(cell: str) -> str:
    return cell.strip().replace("\N{MINUS SIGN}", "-")


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _COMMA_NUMBER.fullmatch(cell)) or cell.lower() in _BOOLEANS


def to_numbers(rows: list[Row], name: str) -> list[list[Number]]:
    cells = [_clean(cell) for row in rows for cell in row.cells]
    commas = [cell for cell in cells if _COMMA_NUMBER.fullmatch(cell)]
    has_decimal_commas = not any("." in cell for cell in cells) and not all(map(_MAYBE_THOUSANDS.fullmatch, commas))

    def number(cell: str, line: int, column: int) -> Number:
        spelt = cell.replace(",", ".") if has_decimal_commas and _COMMA_NUMBER.fullmatch(cell) else cell
        if _NUMBER.fullmatch(spelt):
            return int(spelt) if spelt.lstrip("+-").isdigit() and len(spelt) < 20 else float(spelt)
        if cell.lower() in _BOOLEANS:
            return _BOOLEANS[cell.lower()]
        advice = "; write it with a decimal point and no thousands separator" if "," in cell else ""
        raise Error(f"{name}:{line}: column {column} must be a number, but is {cell!r:.40}{advice}")

    return [[number(_clean(cell), row.line, column) for column, cell in enumerate(row.cells, 1)] for row in rows]


def require_even(rows: list[Row], name: str) -> None:
    for row in rows:
        if len(row.cells) != len(rows[0].cells):
            first = f"line {rows[0].line} has {len(rows[0].cells)}"
            raise Error(f"{name}:{row.line}: there are {len(row.cells)} columns, but {first}")


def read_matrix(text: str, name: str) -> list[list[Number]]:
    """A table of numbers, below any title and header."""
    rows = [row for row in split_rows(text, name) if not _COMMENT.match(row.cells[0])]
    if all(len(row.cells) == 1 for row in rows):
        rows = [Row(row.line, row.cells[0].split()) for row in rows]
    start = next((i for i, row in enumerate(rows) if _is_data(row)), len(rows))
    header, rows = rows[start - 1].cells if start else [], rows[start:]
    if not rows:
        raise Error(f"'{name}' has no row of numbers")
    require_even(rows, name)
    if not header and _may_be_column_numbers(rows):
        advice = "remove it, or write its numbers as 0.0, 1.0, ..."
        raise Error(f"{name}:{rows[0].line}: this row may be column numbers or data; {advice}")
    if len(header) == len(rows[0].cells) > 1 and not header[0].strip() and all(cell.strip() for cell in header[1:]):
        rows = [Row(row.line, row.cells[1:]) for row in rows]  # a column without a name is an index
    return to_numbers(rows, name)


def _may_be_column_numbers(rows: list[Row]) -> bool:
    """pandas names columns 0, 1, 2, ... by default."""
    names = [cell.strip() for cell in rows[0].cells if cell.strip()]
    counts_up = len(names) > 2 and names == [str(number) for number in range(len(names))]
    return counts_up and any("." in cell for row in rows[1:2] for cell in row.cells)


def _is_data(row: Row) -> bool:
    """A row with any number in it. One with text as well is then refused, where skipping it could lose data."""
    cells = list(map(_clean, row.cells))
    return any(map(_is_number, cells)) or all(map(_NO_VALUE.fullmatch, cells))


def read_columns(text: str, name: str, wanted: list[str]) -> dict[str, list[Row]]:
    """The wanted columns, found by the header that names them all."""
    rows = split_rows(text, name)
    for index, row in enumerate(rows):
        names = [cell.strip() for cell in row.cells]
        if all(names.count(column) == 1 for column in wanted):
            require_even(rows[index:], name)
            return {
                column: [Row(r.line, [r.cells[names.index(column)]]) for r in rows[index + 1 :]] for column in wanted
            }
    raise Error(f"'{name}' needs a header row that names each of the inputs {wanted} once")
