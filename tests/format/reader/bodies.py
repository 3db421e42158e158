"""The "Bodies" and "Values" parts of the page: from bytes to fields."""

import struct
from contextlib import suppress

import ormsgpack
import xxhash
import zstandard
from Crypto.Cipher import AES
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

load_typed = JsonPlusSerializer().loads_typed


class Unreadable(Exception):
    pass


def require(condition, problem):
    if not condition:
        raise Unreadable(problem)


class Bodies:
    """Opens bodies, with any of `aes_keys` if they are encrypted."""

    def __init__(self, aes_keys=()):
        self.aes_keys = aes_keys

    def content(self, body, bound_to):
        require(body[:4] == b"LGTG", f"{bound_to} is not a body")
        require(body[4:12] == xxhash.xxh3_64_digest(body[12:]), f"{bound_to} fails its checksum")
        require(body[12] == 1, f"{bound_to} has version {body[12]}")
        cipher, payload = body[14 : 14 + body[13]], body[14 + body[13] :]
        if cipher:
            require(cipher == b"aes", f"{bound_to} needs the cipher {cipher}")
            payload = self.decrypt(payload, bound_to)
        require(payload[:8] == xxhash.xxh3_64_digest(bound_to.encode()), f"{bound_to} belongs under another key")
        return payload[8:]

    def fields(self, body, bound_to):
        return ormsgpack.unpackb(decompress(self.content(body, bound_to)))

    def opens_any(self, marker, bound_to):
        for body in ormsgpack.unpackb(marker):
            with suppress(Unreadable):
                return self.content(body, bound_to) == b""
        return False

    def decrypt(self, payload, bound_to):
        nonce, tag, ciphertext = payload[:16], payload[16:32], payload[32:]
        for key in self.aes_keys:
            try:
                return AES.new(key, AES.MODE_EAX, nonce=nonce).decrypt_and_verify(ciphertext, tag)
            except ValueError:
                continue
        raise Unreadable(f"no key decrypts {bound_to}")


def decompress(frame, dictionary=b""):
    raw = zstandard.ZstdCompressionDict(dictionary, zstandard.DICT_TYPE_RAWCONTENT) if dictionary else None
    return zstandard.ZstdDecompressor(dict_data=raw).decompressobj().decompress(frame)


def apply_delta(base, delta):
    lead, start, length, tail = struct.unpack(">4I", delta[:16])
    fresh = decompress(delta[16:], base[:lead] + base[max(0, start + length - 32768) : len(base) - tail])
    return fresh[:lead] + base[start : start + length] + fresh[lead:] + base[len(base) - tail :]


def floats(data):
    return list(struct.unpack(f"<{len(data) // 4}f", data))
