"""The first bytes of a fatbin entry, which are enough to tell what it holds. A whole cubin can be 100 MB."""

from typing import Literal

import zstandard

from gpukiln.audit.elffile import Span

Codec = Literal["none", "lz4", "zstd"]

_ZSTD_BLOCK = 1 << 17
ZSTD_WINDOW = 1 << 27  # what the highest compression level uses


def head(payload: Span, codec: Codec, size: int) -> bytes:
    """Up to `size` bytes of the content. A payload that cannot be decoded gives fewer, or none."""
    if codec == "lz4":
        return lz4_head(payload.head(size + size // 128 + 64), size)
    if codec == "zstd":
        decoder = zstandard.ZstdDecompressor(max_window_size=ZSTD_WINDOW)
        try:
            return decoder.stream_reader(payload.head(size + 2 * _ZSTD_BLOCK)).read(size)
        except zstandard.ZstdError:
            return b""
    return payload.head(size)


def lz4_head(block: bytes, size: int) -> bytes:
    """Decode the start of an LZ4 block. The lz4 package can only decode a block whole."""
    out, at = bytearray(), 0
    while at < len(block) and len(out) < size:
        token = block[at]
        literals, at = _length(block, at + 1, token >> 4)
        out += block[at : at + literals]
        at += literals + 2
        distance = int.from_bytes(block[at - 2 : at], "little")
        if at > len(block) or not 0 < distance <= len(out):
            break
        match, at = _length(block, at, token & 15)
        match = min(match + 4, size)
        start = len(out) - distance
        out += (out[start : start + match] * (match // distance + 1))[:match]
    return bytes(out[:size])


def _length(block: bytes, at: int, length: int) -> tuple[int, int]:
    more = length == 15
    while more and at < len(block):
        length += block[at]
        more = block[at] == 255
        at += 1
    return length, at
