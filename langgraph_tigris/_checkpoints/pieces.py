"""How a put stores each value: as it is, as a reference, as a delta or whole."""

import xxhash

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._format import deltas, keys, seqs
from langgraph_tigris._format.records import MAX_CHAIN, Link, Typed, Value
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.context import Context

_RADIX = 3
# A reference to anything this small would cost as much as the value.
_LITERAL_BYTES = 256
_INLINE_BYTES = 256_000


def unchanged(earlier: Value, version: str | int | float | None) -> Value:
    return earlier._replace(version=version, data=b"" if earlier.chain else earlier.data)


def base_chain(earlier: Value | None, data: bytes) -> tuple[Link, ...]:
    """The start of the earlier chain, up to the update that the next one builds on."""
    if earlier is None or len(data) <= _LITERAL_BYTES:
        return ()
    links, rest = 0, earlier.updates + 1
    while rest:
        rest, digit = divmod(rest, _RADIX)
        links += digit
    return earlier.chain[:links] if links < MAX_CHAIN else ()


class Pieces:
    """Builds the values of one manifest, and collects the pieces that are too large to ride inside it."""

    def __init__(self, ctx: Context, namespace: NamespaceRef, checkpoint_id: str, seq: Seq, fence: Seq) -> None:
        self._ctx, self._namespace, self._checkpoint_id, self._seq = ctx, namespace, checkpoint_id, seq
        self._fence = fence
        self.large: dict[str, bytes] = {}

    def store(
        self, version: str | int | float | None, typed: Typed, earlier: Value | None, base: bytes | None
    ) -> Value:
        """`base` is what `base_chain` decodes to, if there is one."""
        kind, data = typed
        if len(data) <= _LITERAL_BYTES:
            return Value(version, kind, data)
        digest = xxhash.xxh3_128_digest(data)
        if earlier is None or base is None:
            chain: tuple[Link, ...] = ()
            piece = deltas.compress(data)
        elif earlier.digest == digest and earlier.type == kind:
            return unchanged(earlier, version)
        else:
            chain, piece = _smaller(base_chain(earlier, data), base, data)
        updates = earlier.updates + 1 if earlier and chain else 0
        link = Link(self._checkpoint_id, self._seq, len(piece), len(data))
        if len(piece) > _INLINE_BYTES:
            link = link._replace(checkpoint_id=None, seq=seqs.stamped(self._ctx.sequencer.next(), self._fence))
            key = keys.value(self._namespace.thread, link.seq)
            self.large[key], piece = self._ctx.codec.seal(self._namespace.thread, key, piece), b""
        return Value(version, kind, piece, digest, updates, (*chain, link))


def _smaller(chain: tuple[Link, ...], base: bytes, data: bytes) -> tuple[tuple[Link, ...], bytes]:
    """The delta with its chain, unless a whole piece is nearly as small or far less for readers to fetch."""
    delta = deltas.diff(base, data)
    total = len(delta) + sum(link.stored for link in chain)
    # Compressing the whole value at every step would be the slowest part of a put, so estimate first.
    estimate = len(data) * chain[0].stored / max(chain[0].size, 1)
    if len(delta) < 0.5 * estimate and total < 2 * estimate:
        return chain, delta
    whole = deltas.compress(data)
    return (chain, delta) if len(delta) < 0.7 * len(whole) and total < 2 * len(whole) else ((), whole)
