"""Bytes to text."""

import io
import re
from collections.abc import Iterator, Sequence

from charset_normalizer import constant, from_bytes

from ..errors import InputError


def text_blocks(raw: bytes, encoding: str | None, names: Sequence[str]) -> Iterator[str]:
    """The text in blocks of whole lines, in the likeliest encoding that holds the `names`."""
    # The guess is slow, so it gets a sample: pieces that end between two characters.
    pieces = (piece[0] for piece in re.finditer(rb"(?s).{4096}(?:[^\0-/]...)*+|.+", raw))
    sample = next(pieces, b"") + next((piece for piece in pieces if not piece.isascii()), b"")
    candidates = [name for name in constant.IANA_SUPPORTED if name != "johab"]  # It eats a ";".
    for name in (name.lower() for name in names if not name.isascii()):
        candidates = [c for c in candidates if name in sample.decode(c, "ignore").lower()]
    guess = from_bytes(sample, cp_isolation=candidates).best()
    try:
        file = io.TextIOWrapper(io.BytesIO(raw), encoding or (guess.encoding if guess else ""))
        while block := file.read(2**20) + file.readline():
            yield block.lstrip("\ufeff")
    except (UnicodeError, LookupError) as error:
        remedy = "Save it as CSV in UTF-8, or name its encoding in data.encoding."
        raise InputError(f"it is not text in {encoding or 'a known encoding'}. {remedy}") from error


def decode(raw: bytes, encoding: str | None, names: Sequence[str]) -> str:
    return "".join(text_blocks(raw, encoding, names))
