"""Values to bytes, and bytes to bodies: compress, then encrypt, then checksum."""

import copy
from contextlib import suppress
from typing import Any, TypeVar

import xxhash
from langgraph.checkpoint.serde.base import CipherProtocol, SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langgraph_tigris._errors import EncryptionError, FormatVersionError, damaged
from langgraph_tigris._format import ciphers, deltas, limits, records
from langgraph_tigris._format.opaque import OpaqueSerializer

VERSION = 1
_MAGIC = b"LGTG"
_SUM = 8
_CHECKED = len(_MAGIC) + _SUM

R = TypeVar("R")


class Codec:
    """A body carries a hash of its own key, so an object that is moved or swapped is refused.

    The hash leaves out the start of the key, which each method is given as `root`. That is the thread's prefix for
    a thread's objects, so that the server can copy them to another thread. A section of a pack is `bound_to`
    a label, and not to the pack's key.
    """

    def __init__(self, serde: SerializerProtocol, allow_unencrypted: bool = False) -> None:
        self.serde = self.plain = serde
        self.allow_unencrypted = allow_unencrypted
        self.ciphers: tuple[CipherProtocol, ...] = ()
        # Ciphertext neither compresses nor diffs, so the cipher moves from each value to the whole body.
        # A subclass with its own dumps_typed may choose keys its own way, and is left whole.
        if isinstance(serde, EncryptedSerializer) and type(serde).dumps_typed is EncryptedSerializer.dumps_typed:
            self.plain = serde.serde
            self.ciphers = ciphers.newest_first(serde.cipher)

    def opaque(self) -> "Codec":
        """With the same keys, but it imports no type that the data names."""
        serde: SerializerProtocol = OpaqueSerializer()
        if isinstance(self.serde, EncryptedSerializer):
            serde = copy.copy(self.serde)
            serde.serde = OpaqueSerializer()
        return Codec(serde, self.allow_unencrypted)

    def dumps(self, value: Any, what: str) -> records.Typed:
        kind, data = self.plain.dumps_typed(value)
        limits.check_value(what, len(data))
        # A bytearray comes back as itself, and its owner may still change it.
        return kind, bytes(data)

    def loads(self, kind: str, data: bytes) -> Any:
        return self.plain.loads_typed((kind, data))

    def seal(self, root: str, key: str, content: bytes) -> bytes:
        cipher_name, parts = "", [_binding(root, key), content]
        if self.ciphers:
            cipher_name, sealed = self.ciphers[0].encrypt(b"".join(parts))
            parts = [sealed]
        name = cipher_name.encode() or (b"?" if self.ciphers else b"")
        parts.insert(0, bytes([VERSION, len(name)]) + name)
        checksum = xxhash.xxh3_64()
        for part in parts:
            checksum.update(part)
        return b"".join((_MAGIC, checksum.digest(), *parts))

    def open(self, root: str, key: str, body: bytes, bound_to: str = "") -> tuple[memoryview, bool]:
        """The content, and whether it is under the key that we would write with now."""
        name, payload = _envelope(key, body)
        binding = _binding(root, bound_to or key)
        if name:
            return self._decrypt(key, binding, name, bytes(payload))
        if self.ciphers and not self.allow_unencrypted:
            raise EncryptionError(
                f"Object {key!r} is not encrypted, so anyone could have written it. If it dates from before "
                "you turned encryption on, pass allow_unencrypted=True."
            )
        if payload[:_SUM] != binding:
            raise damaged(key, "it was written under another object key")
        return payload[_SUM:], not self.ciphers

    def key_age(self, body: bytes) -> int | None:
        """The position of the key that opens a body, with 0 for the newest, or None if the body is plain."""
        name, payload = _envelope("", body)
        if not name:
            return None
        for age, cipher in enumerate(self.ciphers):
            with suppress(Exception):
                cipher.decrypt("" if name == "?" else name, bytes(payload))
                return age
        raise EncryptionError("No key at hand opens the object.")

    def _decrypt(self, key: str, binding: bytes, name: str, payload: bytes) -> tuple[memoryview, bool]:
        if not self.ciphers:
            raise EncryptionError(f"Object {key!r} is encrypted. Pass the EncryptedSerializer as serde=.")
        failure: Exception | None = None
        decrypted = False
        for age, cipher in enumerate(self.ciphers):
            try:
                content = cipher.decrypt("" if name == "?" else name, payload)
            except Exception as error:
                failure = error
                continue
            if content.startswith(binding):
                return memoryview(content)[_SUM:], age == 0
            decrypted = True
        if decrypted:
            raise EncryptionError(
                f"Object {key!r} decrypts to something else: it was written under another object key, or "
                "the encryption key is wrong."
            )
        raise EncryptionError(
            f"Object {key!r} does not decrypt: the encryption key is wrong. Use the key that wrote it, in a "
            "KeyRing if you have rotated keys."
        ) from failure

    def pack(self, root: str, key: str, record: object) -> tuple[bytes, int]:
        """The body, and the size of the record."""
        content = records.pack(record)
        limits.check_value("The object to store", len(content), limits.RECORD_BYTES)
        size, content = len(content), deltas.compress(content)
        return self.seal(root, key, content), size

    def unpack(self, root: str, key: str, body: bytes, shape: type[R], bound_to: str = "") -> tuple[R, int, bool]:
        """The record, its size, and whether it is under the current key."""
        frame, current = self.open(root, key, body, bound_to)
        try:
            content = deltas.decompress(frame, limits.OBJECT_BYTES)
            return records.unpack(shape, content), len(content), current
        except ValueError as error:
            raise damaged(key, str(error)) from None


def _envelope(key: str, body: bytes) -> tuple[str, memoryview]:
    """The cipher's name, which is empty for a plain body, and what follows it."""
    view = memoryview(body)
    if len(body) < _CHECKED + 2 or not body.startswith(_MAGIC):
        raise damaged(key, "it does not start as our objects do")
    if xxhash.xxh3_64_digest(view[_CHECKED:]) != body[len(_MAGIC) : _CHECKED]:
        raise damaged(key, "its checksum does not match")
    version, name_length = view[_CHECKED : _CHECKED + 2]
    if version != VERSION:
        raise FormatVersionError(
            f"Object {key!r} has a later format (envelope version {version}) than this release reads. "
            "Upgrade langgraph-tigris."
        )
    rest = view[_CHECKED + 2 :]
    return str(rest[:name_length], "utf-8", "replace"), rest[name_length:]


def _binding(root: str, key: str) -> bytes:
    return xxhash.xxh3_64_digest(key[len(root) :].encode())
