"""Bytes to text."""

import codecs
from collections.abc import Sequence

from ..errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp932", "gbk", "cp949", "latin-1")


def decode(raw: bytes, encoding: str | None, names: Sequence[str]) -> str:
    """The text of a file.

    The Windows code pages agree on digits and separators, so only names depend on the choice
    among them. It falls on the first in which the `names` that the user asked for appear.
    """
    encoding = encoding or next((name for mark, name in _MARKS if raw.startswith(mark)), None)
    start = raw[:4096]
    if encoding is None and start.count(0) > len(start) // 8:
        encoding = "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    texts = []
    for candidate in [encoding] if encoding else ["utf-8", *_CODE_PAGES]:
        try:
            text = raw.decode(candidate).lstrip("\ufeff")
        except (UnicodeDecodeError, LookupError):
            continue
        texts.append(text)
        if candidate == "utf-8" or all(n.isascii() or n.lower() in text.lower() for n in names):
            texts = [text]
            break
    if not texts or "\0" in texts[0]:
        raise InputError(
            f"it is not text{f' in {encoding}' if encoding else ''}. Save it as CSV in UTF-8, or "
            "name its encoding in data.encoding."
        )
    return texts[0]
