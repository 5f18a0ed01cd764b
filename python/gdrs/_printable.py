"""A user's text, in a form that cannot steer a terminal."""

import unicodedata


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in text)
