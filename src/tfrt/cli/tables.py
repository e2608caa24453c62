"""Numbers and text from CSV files as people save them. What could be read in two ways is refused, or noted."""

from __future__ import annotations

import csv
import io
import re
from typing import NamedTuple

from tfrt.cli.tool import complain
from tfrt.errors import Error

_DELIMITERS = "\t;|,"
_DECLARED_DELIMITER = re.compile(r'"?sep=([^"\s]|\t)"?\n')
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


def _split_rows(text: str, name: str, delimiter: str, is_strict: bool) -> list[Row]:
    """The table without its blank columns. A stray quote, which can swallow text, is an error if `is_strict`."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=is_strict)
    rows: list[Row] = []
    try:
        rows.extend(Row(reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        line = rows[-1].line + 1 if rows else 1
        raise Error(f"{name}:{line}: this is not valid CSV; look at its quotes ({error!s:.80})") from None
    rows = rows[bool(_DECLARED_DELIMITER.match(text)) :]
    filled = {index for row in rows for index, cell in enumerate(row.cells) if cell.strip()}
    return [Row(row.line, [cell for index, cell in enumerate(row.cells) if index in filled]) for row in rows]


def _delimiters(text: str) -> list[str]:
    """The likeliest comes first. The last line decides, because a title above the table may hold anything."""
    if declared := _DECLARED_DELIMITER.match(text):
        return [declared[1]]
    unquoted = re.sub(r'"[^"]*"', "", text)
    last_line = next((line for line in reversed(unquoted.split("\n")) if line.strip()), "")
    return sorted(_DELIMITERS, key=lambda mark: mark not in last_line)


def _is_blank(row: Row) -> bool:
    return not any(cell.strip() for cell in row.cells)


def _note_blank_rows(rows: list[Row], data: list[Row], name: str) -> None:
    """One amid the data may be an example whose values are missing."""
    lines = [row.line for row in rows if data and data[0].line < row.line < data[-1].line and _is_blank(row)]
    if lines:
        complain(f"note: {name}:{lines[0]}: skipped a blank row{f', and {len(lines) - 1} more' * (len(lines) > 1)}")


def _clean(cell: str) -> str:
    return cell.strip().replace("\N{MINUS SIGN}", "-")


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _COMMA_NUMBER.fullmatch(cell)) or cell.lower() in _BOOLEANS


def to_numbers(rows: list[Row], name: str, column_name: str | None = None) -> list[list[Number]]:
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
        label = column if column_name is None else repr(column_name)
        raise Error(f"{name}:{line}: column {label} must be a number, but is {cell!r:.40}{advice}")

    return [[number(_clean(cell), row.line, column) for column, cell in enumerate(row.cells, 1)] for row in rows]


def _require_even(rows: list[Row], name: str) -> None:
    for row in rows:
        if len(row.cells) != len(rows[0].cells):
            first = f"line {rows[0].line} has {len(rows[0].cells)}"
            raise Error(f"{name}:{row.line}: there are {len(row.cells)} columns, but {first}")


def read_matrix(text: str, name: str) -> list[list[Number]]:
    """A table of numbers, below any title and header."""
    every_row = _split_rows(text, name, _delimiters(text)[0], is_strict=False)
    rows = [row for row in every_row if not _is_blank(row) and not _COMMENT.match(row.cells[0])]
    if all(len(row.cells) == 1 for row in rows):
        rows = [Row(row.line, row.cells[0].split()) for row in rows]
    start = next((i for i, row in enumerate(rows) if _is_data(row)), len(rows))
    above, rows = rows[:start], rows[start:]
    if not rows:
        raise Error(f"'{name}' has no row of numbers")
    _require_even(rows, name)
    header = above[-1].cells if above else []
    if not header:
        _check_for_column_numbers(rows, name)
    if len(header) == len(rows[0].cells) > 1 and not header[0].strip() and all(cell.strip() for cell in header[1:]):
        rows = [Row(row.line, row.cells[1:]) for row in rows]  # a column without a name is an index
    numbers = to_numbers(rows, name)
    if len(rows[0].cells) == len(header) == 1 and any(map(str.isdigit, header[0])):
        complain(f"note: {name}:{above[-1].line}: {header[0]!r:.40} is not a number, and was taken for a header")
    _note_blank_rows(every_row, above[-1:] * (len(header) == 1) + rows, name)
    return numbers


def _check_for_column_numbers(rows: list[Row], name: str) -> None:
    """pandas names columns 0, 1, 2, ... by default."""
    names = [cell.strip() for cell in rows[0].cells if cell.strip()]
    if len(rows) == 1 or names != [str(number) for number in range(len(names))]:
        return
    is_wide, has_floats = len(names) > 2, any("." in cell for cell in rows[1].cells)
    doubt = f"{name}:{rows[0].line}: this row may be column numbers or data"
    if is_wide and has_floats:
        raise Error(f"{doubt}; remove it, or write its numbers as 0.0, 1.0, ...")
    if is_wide or has_floats:
        complain(f"note: {doubt}, and was taken for data")


def _is_data(row: Row) -> bool:
    """A row with any number in it, even as `5%`. If it is then refused, that is better than losing it as a header."""
    cells = list(map(_clean, row.cells))
    has_figure = any(any(map(str.isdigit, cell)) and not any(map(str.isalpha, cell)) for cell in cells)
    return any(map(_is_number, cells)) or all(map(_NO_VALUE.fullmatch, cells)) or (has_figure and len(cells) == 1)


def read_columns(text: str, name: str, wanted: list[str]) -> dict[str, list[Row]]:
    """The wanted columns, found by the header that names them all. Cells of text may hold other delimiters."""
    failures = []
    for delimiter in _delimiters(text):
        try:
            if (columns := _columns(_split_rows(text, name, delimiter, is_strict=True), name, wanted)) is not None:
                return columns
        except Error as error:
            failures.append(error)
    if failures:
        raise failures[0]
    first = text.strip().partition("\n")[0]
    raise Error(f"'{name}' needs a header row that names each of the inputs {wanted} once, but begins {first!r:.80}")


def _columns(every_row: list[Row], name: str, wanted: list[str]) -> dict[str, list[Row]] | None:
    rows = [row for row in every_row if not _is_blank(row)]
    for index, row in enumerate(rows):
        places = [_place_of(column, row) for column in wanted]
        if len(set(places) - {None}) == len(wanted):
            _require_even(rows[index:], name)
            _note_blank_rows(every_row, rows[index:], name)
            return {
                column: [Row(below.line, [below.cells[place or 0]]) for below in rows[index + 1 :]]
                for column, place in zip(wanted, places, strict=True)
            }
    return None


def _place_of(column: str, header: Row) -> int | None:
    """Case counts only if it has to."""
    for spell in (str.strip, lambda text: text.strip().casefold()):
        if (names := list(map(spell, header.cells))).count(spell(column)) == 1:
            return names.index(spell(column))
    return None
