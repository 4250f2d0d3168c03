"""A CSV of images with their labels and context, as spreadsheets save it."""

import csv
import io
import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from sptnet.formats.annotations import Annotation
from sptnet.formats.boxes import parse_box
from sptnet.formats.columns import Columns, find_columns, has_column
from sptnet.formats.context import parse_name, tidy_text
from sptnet.formats.errors import UserError
from sptnet.formats.tables import unescape
from sptnet.formats.times import is_day_first, parse_time

log = logging.getLogger(__name__)

_ROWS_ABOVE_HEADER = 50
# How R, pandas, SQL and spreadsheets write a missing number or time.
_MISSING = {"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-"}
_CLOCK_ALONE = re.compile(r"\d{1,2}:\d\d(:[\d.]+)?( ?[AP]M)?", re.I)


def read_csv(
    table: Path, text: str, labelled: bool, min_confidence: float | None
) -> list[Annotation]:
    try:
        separator, header_row = _find_header(table, text, labelled)
        rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        *_, header = islice(rows, header_row + 1)
        columns = find_columns(table, header)
        if min_confidence is not None and not (columns.box and "confidence" in columns.named):
            raise UserError(f"{table} has no boxes with a confidence, to which a minimum applies.")
        annotations = []
        for row in rows:
            if not any(cell.strip() for cell in row) or row == header:
                continue
            where = f"{table}, line {rows.line_num}"
            if any(cell.strip() for cell in row[len(header) :]):
                raise UserError(f"{where}: more cells than headers. Quote text with {separator!r}.")
            row = [unescape(cell).strip() for cell in row] + [""] * (len(header) - len(row))
            try:
                annotations.append(_read_row(row, columns, where, separator, min_confidence))
            except UserError as error:
                raise UserError(f"{where}: {error}") from None
    except csv.Error as error:
        raise UserError(f"{table} is not a CSV file: {error}.") from error
    _parse_times(table, annotations)
    return annotations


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


def _find_header(table: Path, text: str, labelled: bool) -> tuple[str, int]:
    roles = ("path", "label") if labelled else ("path",)
    # A title such as "Images" names a column too, so a row of one cell comes last.
    found = [
        (len([*filter(str.strip, row)]) == 1, number, separator)
        for separator, number, row in _first_rows(text)
        if all(has_column(table, row, role) for role in roles)
    ]
    if not found:
        wanted = 'the columns "path" and "label"' if labelled else 'the column "path"'
        raise UserError(f"{table} has no header row with {wanted}.")
    _, number, separator = min(found, key=lambda candidate: candidate[:2])
    return separator, number


def _first_rows(text: str) -> Iterator[tuple[str, int, list[str]]]:
    lines = [*islice(io.StringIO(text), 2 * _ROWS_ABOVE_HEADER)]
    for separator in ",;\t|":
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for number, row in enumerate(islice(rows, _ROWS_ABOVE_HEADER)):
            yield separator, number, row


def _read_row(
    row: list[str], columns: Columns, where: str, separator: str, min_confidence: float | None
) -> Annotation:
    cells = {role: row[column] for role, column in columns.named.items()}
    if "\n" in (label := cells.get("label", "")):
        raise UserError("a label spans several lines. Is a quote left open?")
    # Beside a column of links, an id that is no file's name is only a key.
    if cells.get("url") and "." not in cells["path"]:
        cells["path"] = cells["url"]
    if not cells["path"]:
        raise UserError("the path is empty.")
    date, time = (_present(cells.get(role, "")) for role in ("date", "time"))
    if date and _CLOCK_ALONE.fullmatch(time):
        time = f"{date} {time}"
    # R writes NA for a missing name, and all such images would become one camera or scene.
    camera, scene = (
        parse_name(_present(cells.get(role, "")), role) for role in ("camera", "scene")
    )
    annotation = Annotation(cells["path"], where, camera, scene, time or None)
    corners = [_number(row[column], separator) for column in columns.box]
    box = parse_box(corners, columns.layout) if any(corners) else None
    if box and min_confidence is not None and (score := _number(cells["confidence"], separator)):
        try:
            if float(score) < min_confidence:
                return annotation
        except ValueError:
            raise UserError(f"the confidence {score[:20]!r} is not a number.") from None
    annotation.subjects.append((box, label))
    return annotation


def _present(cell: str) -> str:
    return "" if (text := tidy_text(cell)).lower() in _MISSING else text


def _number(cell: str, separator: str) -> str:
    """1,234, or 1.234 beside semicolons, may be a thousand or one, and so is made invalid."""
    if re.fullmatch(r"[1-9]\.\d{3}" if separator == ";" else r"[1-9],\d{3}", cell):
        return f"{cell} (ambiguous)"
    return re.sub(r"(?<=\d) (?=\d{3})", "", _present(cell)).replace(",", ".")


def _parse_times(table: Path, annotations: list[Annotation]) -> None:
    timed = [(annotation, annotation.time) for annotation in annotations if annotation.time]
    # Such a column holds times of day, or words such as "night".
    if timed and all(_CLOCK_ALONE.fullmatch(t) or not re.search(r"\d", t) for _, t in timed):
        log.warning("The times in %s have no date, so they are not used", table)
        for annotation, _ in timed:
            annotation.time = None
        return
    day_first = is_day_first(time for _, time in timed)
    for annotation, time in timed:
        try:
            annotation.time = parse_time(time, day_first)
        except UserError as error:
            raise UserError(f"{annotation.where}: {error}") from None
