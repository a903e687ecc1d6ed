"""Bytes as text. Windows programs write to a file in the code page of the user's language, which no file names."""

from functools import lru_cache

CODE_PAGES = ["cp1252", "gb18030", "big5", *(f"cp{n}" for n in (932, 949, 866, 1250, 1251, *range(1253, 1259)))]
_LATIN = ["cp1252", "cp1250", "cp1254", "cp1257"]
_UNREADABLE = "\ufffd"


def decode(line: bytes) -> str:
    """Each line is judged alone, since the one message in a code page may follow hours of ASCII or of UTF-8."""
    text = line.decode(errors="replace")
    if not (unreadable := text.count(_UNREADABLE)):
        return text
    readable = len(text) - len(text.encode("ascii", "ignore")) - unreadable
    # UTF-8 that was cut in a character, or that holds a stray byte, is still UTF-8.
    is_cut = unreadable == 1 and text[-1] == _UNREADABLE
    return text if is_cut or readable > 2 * unreadable else line.decode(_code_page(line), errors="replace")


@lru_cache(maxsize=1024)
def _code_page(line: bytes) -> str:
    import chardet  # It takes 40 ms, and most logs never need it.

    # A word in any other alphabet is a run of such bytes. One by itself is an accent, a sign or damage.
    pages = CODE_PAGES if 2 * _UNREADABLE in line.decode(errors="replace") else _LATIN
    return chardet.detect(line, include_encodings=pages)["encoding"] or "cp1252"


def encodable(name: str) -> str:
    """A file name may hold bytes that are not UTF-8, and an event may not."""
    return name.encode(errors="replace").decode()
