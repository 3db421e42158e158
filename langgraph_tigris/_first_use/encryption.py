"""Keeping processes with different encryption keys, or with none, from writing beside each other.

The threads, the store and the node cache each have a marker, which the first writer stores. It holds an empty *seal*
for each key that has written there, or one plain seal. A process may write if it can open one of them.
"""

import ormsgpack

from langgraph_tigris._errors import DamagedObjectError, EncryptionError, FormatVersionError
from langgraph_tigris._format import items, keys, pack_keys, records
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Get, Op, Put
from langgraph_tigris._io.waves import each, one

AREAS = THREADS, STORE, CACHE = "threads", "store", "cache"
_FOLDERS = {THREADS: ("threads/",), STORE: (pack_keys.ITEMS, items.STORE), CACHE: (items.CACHE,)}
_MOST_SEALS = 16
_SAMPLES = 4


def _marker(ctx: Context, area: str) -> str:
    return f"{ctx.keys.prefix}encryption/{area}"


def _seal(ctx: Context, area: str) -> bytes:
    return ctx.codec.seal(ctx.keys.prefix, _marker(ctx, area), b"")


def read_seals(ctx: Context, area: str) -> Op[list[bytes] | None]:
    """None if there is no marker. A damaged one has no seals, and the next writer replaces it."""
    body = yield from one(Get(_marker(ctx, area)))
    if body is None:
        return None
    try:
        return records.unpack(list[bytes], body.data)
    except ValueError:
        return []


def check(ctx: Context, area: str, seals: list[bytes] | None) -> Op[None]:
    """Raise unless this process can read what is there. Without a marker, a few of the objects speak for it."""
    bodies = seals or (yield from _samples(ctx, area))
    refusals = []
    for body in bodies:
        try:
            if ctx.codec.key_age(body) is not None or ctx.codec.allow_unencrypted or not ctx.codec.ciphers:
                return
            refusals.append(_is_plain(ctx, area))
        except EncryptionError:
            refusals.append(_has_another_key(ctx, area) if ctx.codec.ciphers else _is_encrypted(ctx, area))
        except (DamagedObjectError, FormatVersionError):
            continue
    if refusals:
        raise refusals[0]


def mark(ctx: Context, area: str, seals: list[bytes] | None) -> Op[None]:
    """After `check`. The marker gains our newest key, and loses its plain seal if we have a key."""
    key, ours = _marker(ctx, area), _seal(ctx, area)
    if seals is None:
        if (yield from one(Put(key, ormsgpack.packb([ours]), if_absent=True))):
            return
        # Two pods have started on a new prefix at once, and the other was first.
        seals = (yield from read_seals(ctx, area)) or []
        yield from check(ctx, area, seals)
    encrypted = []
    for seal in seals:
        try:
            age = ctx.codec.key_age(seal)
        except EncryptionError:
            encrypted.append(seal)
            continue
        except (DamagedObjectError, FormatVersionError):
            continue
        if age == 0 or not ctx.codec.ciphers:
            return
        if age is not None:
            encrypted.append(seal)
    # The older keys stay, or a laptop with a key of its own before production's would lock production out.
    yield [Put(key, ormsgpack.packb([ours, *encrypted][:_MOST_SEALS]))]


def mark_anew(ctx: Context, area: str) -> Op[None]:
    """Once `rekey` has left nothing under another key."""
    yield [Put(_marker(ctx, area), ormsgpack.packb([_seal(ctx, area)]))]


def _samples(ctx: Context, area: str) -> Op[list[bytes]]:
    """The sealed start of a few small objects."""
    for folder in _FOLDERS[area]:
        pager = Pager(ctx.keys.prefix + folder, limit=64)
        while page := (yield from pager.next()):
            stored = [
                meta for meta in page if meta.size and not (keys.is_temporary(meta.key) or keys.is_fence(meta.key))
            ]
            gets = []
            for meta in sorted(stored, key=lambda meta: meta.size)[:_SAMPLES]:
                pack = pack_keys.split(meta.key)
                gets.append(Get(meta.key, (0, pack[1].head_end) if pack else None))
            if bodies := [body.data for body in (yield from each(gets)) if body]:
                return bodies
    return []


def _place(ctx: Context, area: str) -> str:
    what = {THREADS: "The threads' data", STORE: "The store", CACHE: "The node cache"}[area]
    return f"{what} in {ctx.bucket.name + '/' + ctx.keys.prefix!r}"


def _is_encrypted(ctx: Context, area: str) -> EncryptionError:
    return EncryptionError(
        f"{_place(ctx, area)} is encrypted, and this process has no key, so it would store plain text. Set "
        "LANGGRAPH_TIGRIS_ENCRYPTION_KEYS, or pass the EncryptedSerializer as serde=."
    )


def _has_another_key(ctx: Context, area: str) -> EncryptionError:
    return EncryptionError(
        f"{_place(ctx, area)} is under another encryption key, so the other processes could not read what this one "
        "writes. Use that key, in a KeyRing if you are changing keys, or use another prefix."
    )


def _is_plain(ctx: Context, area: str) -> EncryptionError:
    return EncryptionError(
        f"{_place(ctx, area)} is not encrypted, and this process has a key, so the other processes could not read "
        "what it writes. To turn encryption on, give every process the key and allow_unencrypted=True."
    )
