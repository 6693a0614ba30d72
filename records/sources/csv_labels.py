"""A table of labels as spreadsheets save it: a column of image names, and the values."""

import codecs
import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence

from configs.console import log
from configs.errors import UserError
from records import pictures
from records.sources import label_table
from records.sources.label_table import ImageFinder, LabelTable

_CLASS_HEADERS = ("label", "labels", "class", "classes", "category", "class_name", "class_id")
_ROW_NUMBER_HEADERS = ("", "#", "id", "index", "unnamed:_0")
_TRUTH = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}
_MISSING = ("", "n/a", "#n/a", "na", "nan", "null", "-")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
_THOUSANDS_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_NAME_HEADER = re.compile(r"file|image|img|name|path|photo|picture", re.IGNORECASE)
_ROWS_TO_TRY = 2000

Row = tuple[int, list[str]]  # Line number, cells.


class NamesNoImage(UserError):
    """The table is about something else."""


def decode_text(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    if b"\0" in data[:2]:
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le", "replace")
    try:
        return data.decode("utf-8").lstrip("\ufeff").rstrip("\x1a")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None)
    trimmed = (line.strip() for line in lines) if delimiter == " " else lines
    reader = csv.reader(trimmed, delimiter=delimiter, skipinitialspace=delimiter != "\t")
    for cells in reader:
        if any(cell.strip() for cell in cells):
            yield reader.line_num, [" ".join(cell.split()) for cell in cells]


def _layout(source: str, text: str, finder: ImageFinder) -> tuple[str, int]:
    """The delimiter and the column that name the most images."""
    for limit in (_ROWS_TO_TRY, None):
        named: dict[tuple[str, int], set[str]] = {}
        for delimiter in ",;\t| ":
            for _, cells in itertools.islice(_rows(text, delimiter), limit):
                for column, cell in enumerate(cells if len(cells) > 1 else []):
                    if finder.find(cell):
                        named.setdefault((delimiter, column), set()).add(cell)
            if named:
                break
        if named:
            # With images called 0.png and 1.png, row numbers and classes name them as well.
            return max(named, key=lambda k: (any("." in c for c in named[k]), len(named[k])))
    raise NamesNoImage(
        f"{source} has no row with an image's name and a label. Expected rows such as "
        f"`{next(iter(finder.images))},cat`."
    )


def _header(above: list[Row], width: int, name_column: int) -> list[str]:
    """The last row above the data that is no title or remark. Empty if there is none."""
    headed = [row for row in above if _NAME_HEADER.search("".join(row[1][name_column:][:1]))]
    full = [(line, cells) for line, cells in headed if len(cells) >= width and cells[width - 1]]
    for _, cells in reversed(full or above):  # A row of units may lie below the headings.
        if len(cells) == width - 1 and name_column == 0 and sum(map(bool, cells)) > 1:
            return ["", *cells]  # As CelebA and R write it, with no heading for the names.
        if sum(map(bool, cells)) > 1 or (len(cells) > 1 and not cells[0]):
            return (cells + [""] * width)[:width]
    return []


def _number(cell: str, decimal_commas: bool) -> float | None:
    """None if it is none, or if it could as well be a thousand times larger."""
    text = unicodedata.normalize("NFKC", cell).lower().replace("\u2212", "-").removeprefix("'")
    doubt = _THOUSANDS_OR_DECIMAL.fullmatch(text)
    if _NUMBER.fullmatch(text) and not (doubt and (doubt[1] == ",") != decimal_commas):
        return float(text.replace(",", "."))
    return _TRUTH.get(text)


def _value_columns(
    source: str, header: list[str], rows: list[Sequence[str]], name_column: int
) -> list[int]:
    cells = dict(enumerate(zip(*rows, strict=True)))
    columns = [c for c in cells if c != name_column and any(cells[c])]
    if empty := [name for c, name in enumerate(header) if name and not any(cells[c])]:
        log.warning(f"{source}: these columns are empty: {', '.join(empty)}.")
    if not columns:
        raise UserError(f"{source} names images but gives no labels. Add a column for them.")
    if len(columns) == 1:
        return columns
    if not header:
        raise UserError(
            f"{source} has {len(columns)} columns of values but no header. Add a first row that "
            "names them."
        )
    keys = [re.sub(r"[ -]", "_", name.lower()) for name in header]
    values = [
        c for c in columns if keys[c] not in _ROW_NUMBER_HEADERS or len(set(cells[c])) < len(rows)
    ]
    numeric = [c for c in values if any(_number(cell, False) is not None for cell in cells[c])]
    chosen = [c for c in values if keys[c] in _CLASS_HEADERS][:1] or numeric or values
    if len(chosen) != 1 and not numeric:
        raise UserError(
            f"{source} has the columns {', '.join(header[c] for c in columns)}. Call the one "
            "with the classes `label`."
        )
    if ignored := [header[c] for c in values if c not in chosen]:
        log.warning(f"{source}: these columns are not used as labels: {', '.join(ignored)}.")
    return chosen


def _to_table(
    source: str, rows: dict[str, tuple[str, Sequence[str]]], header: list[str], columns: list[int]
) -> LabelTable:
    def refuse(place: str, column: int, cell: str, expected: str) -> UserError:
        name = header[column] if header else f"column {column + 1}"
        return UserError(f"{source}, {place}: {name} is {cell!r}. Expected {expected}.")

    distinct = {row[column] for _, row in rows.values() for column in columns}
    commas = any("," in cell and _number(cell, False) is not None for cell in distinct)
    number_of = {cell: _number(cell, commas) for cell in distinct}
    if len(columns) == 1:
        cells = {image: row[columns[0]] for image, (_, row) in rows.items()}
        numbers = {image: number_of[cell] for image, cell in cells.items()}
        others = {cells[image].lower() for image, number in numbers.items() if number is None}
        if (others - set(_MISSING)) or all(cell.lower() in _TRUTH for cell in cells.values()):
            for image in (image for image, cell in cells.items() if cell.lower() in ("", "#n/a")):
                raise refuse(rows[image][0], columns[0], cells[image], "a class")
            return label_table.from_names(cells)
        ids = {image: int(n) for image, n in numbers.items() if n is not None and n.is_integer()}
        if len(ids) == len(rows) and set(ids.values()) != {-1, 1}:
            return label_table.from_ids(source, ids)
    vectors = {}
    for image, (place, row) in rows.items():
        values = [number_of[row[column]] for column in columns]
        if None in values:
            column = columns[values.index(None)]
            raise refuse(place, column, row[column], "a number (as 1234.5), yes or no")
        vectors[image] = [value for value in values if value is not None]
    names = tuple(header[column] for column in columns) if header else ()
    if len({name.casefold() for name in names if name}) < len(names):
        raise UserError(f"{source}: each column needs a name of its own, but they are {names}.")
    return label_table.from_vectors(source, vectors, names)


def read(source: str, data: bytes, finder: ImageFinder) -> LabelTable:
    """One column of values gives classes; several give a vector, named by their headers."""
    text = decode_text(data)
    try:
        delimiter, name_column = _layout(source, text, finder)
        rows = list(_rows(text, delimiter))
    except csv.Error as error:
        raise UserError(f"{source} is not a CSV file ({error}). Save it as one.") from None

    def name_in(cells: list[str]) -> str:
        return cells[name_column] if name_column < len(cells) else ""

    # A heading such as `image` may happen to be an image's name without its extension.
    names = [name_in(cells) if len(cells) > 1 else "" for _, cells in rows]
    starts = [number for number, name in enumerate(names) if pictures.has_picture_name(name)]
    if len(starts) < len(finder.images):
        starts += [number for number, name in enumerate(names) if finder.find(name)]
    first = min(starts)
    width = max(len(cells) for _, cells in rows[first:] if finder.find(name_in(cells)))
    header = _header(rows[:first], width, name_column)
    named = (
        (f"line {line}", name_in(cells), (cells + [""] * width)[:width])
        for line, cells in rows[first:]
        if name_in(cells)
    )
    matched, unused = label_table.match_rows(source, finder, named)
    if unused:
        log.warning(f"{source} has {unused} rows for images that are not there.")
    columns = _value_columns(source, header, [row for _, row in matched.values()], name_column)
    return _to_table(source, matched, header, columns)
