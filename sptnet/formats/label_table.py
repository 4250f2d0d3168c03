"""A CSV of paths and labels, as spreadsheets save it."""

import csv
import io
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from unicodedata import normalize

from sptnet.formats.errors import UserError
from sptnet.formats.tables import unescape

MAX_BYTES = 2**29
_ROWS_ABOVE_HEADER = 50
# In order of preference, for a table that has several.
_PATH_HEADERS = ("path", "filepath", "imagepath", "file", "filename", "image", "imagename", "id")
_LABEL_HEADERS = ("label", "class", "classname", "category", "species")


def read_label_table(table: Path) -> Iterator[tuple[Path, str]]:
    """Yield each row's file and its label, which is "" for an unlabelled image."""
    text = read_text(table, MAX_BYTES)
    try:
        separator, header_row, path_column, label_column = _find_header(table, text)
        rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        *_, header = islice(rows, header_row + 1)
        for row in rows:
            if not any(cell.strip() for cell in row) or row == header:
                continue
            where = f"{table}, line {rows.line_num}"
            if any(cell.strip() for cell in row[len(header) :]):
                raise UserError(f"{where}: more cells than headers. Quote text with {separator!r}.")
            row = [unescape(cell) for cell in row] + [""] * (len(header) - len(row))
            if "\n" in row[label_column].strip():
                raise UserError(f"{where}: a label spans several lines. Is a quote left open?")
            yield _find_file(table.parent, row[path_column].strip(), where), row[label_column]
    except csv.Error as error:
        raise UserError(f"{table} is not a CSV file: {error}.") from error


def read_text(path: Path, max_bytes: int) -> str:
    """Read UTF-8 text, with or without a byte-order mark."""
    if path.stat().st_size > max_bytes:
        raise UserError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(
            f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").'
        ) from error
    return text


def _find_header(table: Path, text: str) -> tuple[str, int, int, int]:
    for separator in ",;\t|":
        rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        for number, row in enumerate(islice(rows, _ROWS_ABOVE_HEADER)):
            names = [re.sub(r"[\W_]", "", cell).lower().removesuffix("s") for cell in row]
            path, label = (
                _column(table, names, _PATH_HEADERS),
                _column(table, names, _LABEL_HEADERS),
            )
            if path is not None and label is not None:
                return separator, number, path, label
    raise UserError(f'{table} has no header row with the columns "path" and "label".')


def _column(table: Path, names: list[str], wanted: tuple[str, ...]) -> int | None:
    for header in wanted:
        name = header.removesuffix("s")
        if names.count(name) > 1:
            raise UserError(f'{table} has two columns named "{header}". Remove one.')
        if name in names:
            return names.index(name)
    return None


def _find_file(folder: Path, cell: str, where: str) -> Path:
    if not cell:
        raise UserError(f"{where}: the path is empty.")
    name = cell.replace("\\", "/")
    # macOS stores an accent apart from its letter, and keyboards type the two as one.
    for spelling in (name, normalize("NFC", name), normalize("NFD", name)):
        if (path := folder / os.fsdecode(spelling.encode())).is_file():
            return path
    raise UserError(f"{where}: there is no file {cell!r}. Paths are relative to the CSV.")
