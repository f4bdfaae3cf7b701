"""A file or standard input, gzipped or not, as bytes and as lines."""

import codecs
import contextlib
import gzip
import io
import os
import re
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from stream_nb.errors import InvalidFile

_BLOCK = 2**20
_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".parquet": "parquet"}
_FOREIGN = {
    b"PK\x03\x04": "a zip or an Excel file",
    b"BZh9": "bzip2",
    b"\xfd7zX": "xz",
    b"\x28\xb5\x2f\xfd": "Zstandard",
}


class FileOptions(NamedTuple):
    """What a file cannot say for itself."""

    encoding: str = "utf-8"
    columns: tuple[str, ...] | None = None
    # The name of one of its columns, which shows which row is the header.
    label: str | None = None


class Source:
    """Use it as a context manager: inside, a failure to read is an `InvalidFile`."""

    def __init__(self, path: str, encoding: str = "utf-8", name: str = "") -> None:
        self._path, self._stack = path, contextlib.ExitStack()
        self.name = name or ("standard input" if path == "-" else path)
        self.encoding = encoding

    def __enter__(self) -> Source:
        self._file: Any = sys.stdin.buffer
        try:
            if self._path != "-":
                self._file = self._stack.enter_context(Path(self._path).open("rb"))
        except OSError as error:
            raise InvalidFile(f"cannot read {self.name}: {error.strerror}") from None
        status = os.fstat(self._file.fileno())
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else None
        self.stream: Any = gzip.GzipFile(fileobj=self._file) if self._file.peek(2)[:2] == b"\x1f\x8b" else self._file
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._stack.close()
        if isinstance(error, EOFError | zlib.error | gzip.BadGzipFile):
            raise InvalidFile(f"{self.name} is a truncated or corrupt gzip file") from None

    @property
    def fraction_read(self) -> float | None:
        return self._file.tell() / self.size if self.size else None

    @property
    def suffix(self) -> str:
        return Path(self._path.lower().removesuffix(".gz")).suffix

    def format(self) -> str:
        """One of jsonl, json (an array, or objects that span lines), parquet and delimited."""
        head = self.stream.peek(64)
        if foreign := _FOREIGN.get(head[:4]):
            raise InvalidFile(f"{self.name} is {foreign}: save it as CSV or JSON Lines, plain or gzipped")
        if head.startswith(b"PAR1"):
            return "parquet"
        start = head.decode(self.encoding, "ignore").lstrip("\ufeff \t\r\n")
        form = _FORMATS.get(self.suffix) or ("jsonl" if re.match(r"\{|\[\s*\{", start) else "delimited")
        spans_lines = re.match(r"\[|\{[ \t]*[\r\n]", start)
        return "json" if form == "jsonl" and spans_lines else form

    def seekable(self) -> Any:
        """The bytes with random access, which a pipe or a gzip stream gets from a temporary file."""
        if self.size is not None and self.stream is self._file:
            return self._file
        copy = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(self.stream, copy)
        return copy

    def text_blocks(self) -> Iterator[str]:
        """The text as it arrives. The last block is empty.

        Bytes that are not of the encoding become lone surrogates, for the caller to report.
        """
        name = "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(name)("surrogateescape"), False)
        read, data, starting = self.stream.read1 if self.size is None else self.stream.read, b" ", True
        while data:
            data = read(_BLOCK)
            try:
                text = decoder.decode(data, not data)
            except UnicodeError:
                raise InvalidFile(f"{self.name} is not in the encoding {self.encoding}") from None
            if starting and "\0" in text[:8]:  # UTF-16 or UTF-32, read as something else.
                raise self.wrong_encoding(1)
            starting = False
            if text:
                yield text
        yield ""

    def line_blocks(self, longest: int) -> Iterator[list[str]]:
        """Lines with their endings, as they arrive. A line is cut just past `longest` characters."""
        rest = ""
        for text in self.text_blocks():
            lines = io.StringIO(text, newline="").readlines() or [""]
            lines[0] = rest + lines[0]
            rest = lines.pop()[: longest + 3] if text and not lines[-1].endswith(("\n", "\r")) else ""
            if lines and lines != [""]:
                yield lines

    def wrong_encoding(self, line: int) -> InvalidFile:
        return InvalidFile(
            f"{self.name}, line {line}: the text is not {self.encoding}. Pass the file's encoding, such as "
            "--encoding cp1252 (Excel on Windows) or --encoding utf-16"
        )
