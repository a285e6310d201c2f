"""Bytes to text."""

from collections.abc import Sequence

from charset_normalizer import CharsetMatch, from_bytes

from ..errors import InputError

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_WINDOWS = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp932", "gbk", "cp949", "latin_1"]


def decode(raw: bytes, encoding: str | None, names: Sequence[str]) -> str:
    """The text, in the first of charset-normalizer's candidates that holds the `names`."""

    def rank(candidate: CharsetMatch) -> tuple[int, bool, bool]:
        header = raw[: 2**20].decode(candidate.encoding, "ignore").lower()
        held = sum(name.lower() in header for name in names if not name.isascii())
        # A table has too few letters to outweigh the two usual encodings.
        return held, candidate.encoding == "utf_8", "cp1252" in candidate.could_be_from_charset

    try:
        if encoding is None:  # The default threshold is for prose, and rejects tables.
            candidates = from_bytes(raw, cp_isolation=_UNICODE + _WINDOWS, threshold=3)
            encoding = max(candidates, key=rank).encoding
        return raw.decode(encoding).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    except (ValueError, LookupError) as error:
        remedy = "Save it as CSV in UTF-8, or name its encoding in data.encoding."
        raise InputError(f"it is not text in {encoding or 'a known encoding'}. {remedy}") from error
