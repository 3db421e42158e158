"""Key rotation, and keys written as text."""

import base64

from langgraph.checkpoint.serde.base import CipherProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langgraph_tigris._errors import ConfigurationError, EncryptionError, InvalidArgumentError

_SIZES = (16, 24, 32)


class KeyRing(CipherProtocol):
    """A cipher that writes with its first key and reads with any: `EncryptedSerializer(KeyRing(new, old))`.

    Each key is an AES key of 16, 24 or 32 bytes, or a cipher of your own. Write a binary key as text with
    "hex:" or "base64:" before it.

    Text that is itself 16, 24 or 32 bytes long is always taken literally. AES needs pycryptodome.
    """

    def __init__(self, newest: bytes | str | CipherProtocol, *older: bytes | str | CipherProtocol) -> None:
        self._ciphers = tuple(_cipher(key) for key in (newest, *older))

    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]:
        return self._ciphers[0].encrypt(plaintext)

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes:
        for cipher in self._ciphers:
            try:
                return cipher.decrypt(ciphername, ciphertext)
            except Exception:
                continue
        raise EncryptionError("No key in the ring opens this value. Add the key that wrote it.")


def newest_first(cipher: CipherProtocol) -> tuple[CipherProtocol, ...]:
    return cipher._ciphers if isinstance(cipher, KeyRing) else (cipher,)


def _cipher(key: bytes | str | CipherProtocol) -> CipherProtocol:
    if isinstance(key, str):
        key = key.encode()
    if not isinstance(key, bytes):
        return key
    key = _decoded(key)
    if len(key) not in _SIZES:
        raise InvalidArgumentError(f"An AES key has 16, 24 or 32 bytes, and this one has {len(key)}.")
    try:
        return EncryptedSerializer.from_pycryptodome_aes(key=key).cipher
    except ImportError as error:
        raise ConfigurationError("AES keys need pycryptodome: pip install pycryptodome") from error


def _decoded(key: bytes) -> bytes:
    # No key's encoding, with its prefix, is as long as a key. So one of that length is plain, however it starts.
    if len(key) in _SIZES:
        return key
    form, _, text = key.strip().partition(b":")
    form, text = form.lower(), text.strip()
    try:
        if form == b"hex":
            return bytes.fromhex(text.decode())
        if form == b"base64":
            return base64.b64decode(text + b"=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise InvalidArgumentError(f"An AES key starts with {form.decode()}:, and the rest is not that.") from None
    return key
