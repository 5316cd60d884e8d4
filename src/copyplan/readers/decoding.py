"""From a file's bytes to its text: size limit, gzip, encodings and line ends."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib

from copyplan.readers.errors import FileFault, ForeignFile

MAX_BYTES = 2 << 30
CHUNK_BYTES = 1 << 20
_GZIP = b"\x1f\x8b"
# Protocols 2 and later, then the class reference that the two older ones start an object with.
_PICKLE = re.compile(rb"\x80[\x02-\x05]|c(?:copy_reg|copyreg|dace[\w.]*)\n")
_GRAPH_SIGN = re.compile(r"""\bcopyplan["']?\s*:\s*["']?\d|["']SDFG["']|["']arrays["']\s*:\s*\{""")


def too_large() -> FileFault:
    """The refusal of a file above `MAX_BYTES`."""
    message = f"the file is larger than the limit of {MAX_BYTES / 2**30:g} GiB, unpacked"
    return FileFault(message, "split the graph into several files")


def looks_like_graph(text: str) -> bool:
    """Whether a text that cannot be read has a key that marks one of the two formats."""
    return _GRAPH_SIGN.search(text) is not None


def decode(data: bytes) -> str:
    """The text that lines and columns count in. Raises `FileFault`."""
    if len(data) > MAX_BYTES:
        raise too_large()
    if data.startswith(_GZIP):
        data = _unpack(data)
    if _PICKLE.match(data):
        raise FileFault(
            "the file is a Python pickle, which copyplan never loads because it can run code",
            "save the graph as JSON: `sdfg.save(path)`, without `use_pickle`",
        )
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise _undecodable(error, encoding, data) from None
    text = text.lstrip("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _unpack(data: bytes) -> bytes:
    """Measure first, so that a small file that unpacks to a huge one takes no memory."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            while stream.read(CHUNK_BYTES):
                if stream.tell() > MAX_BYTES:
                    raise too_large()
            size = stream.tell()
            stream.seek(0)
            return stream.read(size)
    except (OSError, EOFError, zlib.error) as error:
        cause = "it ends early" if isinstance(error, EOFError) else error
        raise FileFault(f"the gzip data is damaged: {cause}", "save or fetch the file again") from None


def _undecodable(error: UnicodeDecodeError, encoding: str, data: bytes) -> FileFault:
    before = error.object[: error.start].decode(error.encoding, "replace").lstrip("\ufeff")
    position = before.count("\n") + 1, len(before) - before.rfind("\n")
    fault = FileFault if looks_like_graph(data.decode(encoding, "replace")) else ForeignFile
    byte = error.object[error.start]
    message = f"the file is not {error.encoding.upper()} text: the byte 0x{byte:02x} is invalid here"
    return fault(message, "save it as UTF-8", position)
