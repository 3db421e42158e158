"""Encryption and key rotation."""

import base64
import os

import pytest
import zstandard
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langgraph_tigris import (
    ConfigurationError,
    InvalidArgumentError,
    KeyRing,
)
from tests.support.graphs import (
    encrypted,
    nested,
    on,
    put,
    said,
    script,
    talk,
)
from tests.support.relay import Relay


def test_after_a_turn_and_a_prune_the_old_key_can_go(memory):
    old, new = b"o" * 32, b"n" * 32
    talk(memory.saver(serde=encrypted(old)), on("t"), 5)
    rotating = memory.saver(serde=EncryptedSerializer(KeyRing(new, old)))
    talk(rotating, on("t"), 1, start=5)
    assert len(list(rotating.list(on("t")))) == 18
    rotating.prune(["t"], grace_seconds=0)
    assert said(memory.saver(serde=encrypted(new)), on("t")) == script(6)
    assert memory.saver(serde=encrypted(new)).verify().ok
    with pytest.raises(ConfigurationError):
        memory.saver(serde=encrypted(old)).get_tuple(on("t"))


def test_a_key_ring_is_an_ordinary_cipher():
    sealed = encrypted(b"o" * 16).dumps_typed("text")
    assert EncryptedSerializer(KeyRing("n" * 16, "o" * 16)).loads_typed(sealed) == "text"
    with pytest.raises(InvalidArgumentError, match="this one has 5"):
        KeyRing("short")


def test_nothing_secret_is_stored_in_the_clear(minio):
    secret = "sk-" + "hunter2" * 4
    with Relay(minio.options["endpoint_url"]) as relay:
        saver = minio.saver(serde=encrypted(), endpoint_url=relay.url)
        nested(saver).invoke({"text": secret}, on("t", note=secret, user_id=secret))
        put(saver, on("u"), {"large": secret.encode() + os.urandom(300_000)})
    assert secret not in str(relay.seen)
    assert minio.saver(serde=encrypted()).get_tuple(on("t")).metadata["note"] == secret
    for body in map(minio.read, minio.keys()):
        assert b"hunter2" not in body
        assert zstandard.FRAME_HEADER not in body[:64]


def test_encrypted_threads_are_still_small(make_backend):
    plain, secret = make_backend("memory"), make_backend("memory")
    talk(plain.saver(), on("t"), 30)
    talk(secret.saver(serde=encrypted()), on("t"), 30)
    assert said(secret.saver(serde=encrypted()), on("t")) == script(30)
    assert secret.size() < 1.1 * plain.size()


BINARY = bytes(range(224, 256))


@pytest.mark.parametrize(
    ("text", "key"),
    [
        *((f"hex:{BINARY[:size].hex()}", BINARY[:size]) for size in (16, 24, 32)),
        *((f"base64:{base64.b64encode(BINARY[:size]).decode()}", BINARY[:size]) for size in (16, 24, 32)),
        (f"HEX:{BINARY.hex().upper()}\n".encode(), BINARY),
        (f"base64:{base64.urlsafe_b64encode(BINARY).decode().rstrip('=')}", BINARY),
        *((plain, plain.encode()) for plain in ("hex:" + "ab" * 14, "base64:" + "a" * 9)),
    ],
)
def test_a_key_written_as_text(text, key):
    assert encrypted(key).loads_typed(EncryptedSerializer(KeyRing(text)).dumps_typed("state")) == "state"


@pytest.mark.parametrize("text", ["hex:hunter2", "hex:abcd", "hex:é", "base64:hunter2!" + "a" * 36, "base64:"])
def test_a_badly_written_key_is_refused_and_not_shown(text):
    with pytest.raises(InvalidArgumentError, match="An AES key") as raised:
        KeyRing(text)
    assert "hunter2" not in str(raised.value)
