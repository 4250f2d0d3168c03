"""Reading a long JSON list an item at a time."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ijson

from sptnet.formats.errors import UserError


def convert_items[T](
    path: Path, prefix: str, kind: str, convert: Callable[[Any], Iterator[T]]
) -> Iterator[T]:
    """Yield what `convert` makes of each item at an ijson prefix, in a file that is a `kind`."""
    number = 0
    with path.open("rb") as file:
        if file.read(3) != b"\xef\xbb\xbf":
            file.seek(0)
        try:
            for number, item in enumerate(ijson.items(file, prefix), 1):  # noqa: B007
                yield from convert(item)
        except ijson.JSONError as error:
            raise UserError(f"{path} is not valid JSON in UTF-8, or is cut short.") from error
        except KeyError as error:
            raise UserError(f"{path} is not {kind}: item {number} lacks {error}.") from None
        except (TypeError, ValueError, AttributeError) as error:
            raise UserError(f"{path} is not {kind}: in item {number}, {error}.") from error
    if not number:
        raise UserError(f"{path} is not {kind}, or is empty.")
