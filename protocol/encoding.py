"""Tells a text's encoding. It is apart from `text`, whose imports would slow each `glob` and `grep`."""

import codecs


def encoding_of(data: bytes) -> str:
    """Of text that a person saved: UTF-8, unless it starts with the mark of UTF-16, as PowerShell's does."""
    return "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
