"""A batch of store operations: everything is checked, then the reads run, then each namespace gets one log."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from langgraph.store import base
from langgraph.store.base import GetOp, ListNamespacesOp, PutOp, SearchOp

from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._first_use.check import before_deleting_items, before_writing
from langgraph_tigris._first_use.encryption import STORE
from langgraph_tigris._format import limits, names, seqs
from langgraph_tigris._format.packs import DELETE, NEVER, PUT, Entry, Record
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Get, List, Op, Request, Wave
from langgraph_tigris._io.waves import Joined, both, gather, relayed
from langgraph_tigris._store import filters, log
from langgraph_tigris._store.listing import WIDTH, ItemListing, Version, list_keys, steadily
from langgraph_tigris._store.namespaces import list_namespaces
from langgraph_tigris._store.search import fetch_values, fields_of, search
from langgraph_tigris._store.vectors import Index

Namespace = tuple[str, ...]


def batch(ctx: Context, index: Index | None, ops: list[base.Op]) -> Op[list[base.Result]]:
    gets: dict[Namespace, dict[int, GetOp]] = defaultdict(dict)
    puts: dict[tuple[Namespace, str], PutOp] = {}
    results: list[base.Result] = [None] * len(ops)
    for at, op in enumerate(ops):
        check(op)
        if isinstance(op, GetOp):
            gets[tuple(op.namespace)][at] = op
        elif isinstance(op, PutOp):
            # The last put to a key wins, and takes the last place in the order.
            puts.pop(name := (tuple(op.namespace), str(op.key)), None)
            puts[name] = op

    def read(at: int, op: base.Op) -> Op[None]:
        if isinstance(op, SearchOp):
            results[at] = yield from search(ctx, index, op)
        elif isinstance(op, ListNamespacesOp):
            results[at] = yield from list_namespaces(ctx, op)

    reads = [_get(ctx, namespace, each, results) for namespace, each in gets.items()]
    reads += [read(at, op) for at, op in enumerate(ops) if isinstance(op, SearchOp | ListNamespacesOp)]
    reading = relayed(gather(reads, WIDTH), _without_repeats)
    records, _ = yield from both(_prepare(ctx, index, list(puts.values())), reading)
    yield from write(ctx, [(namespace, record) for (namespace, _), record in zip(puts, records, strict=True)])
    return results


def _without_repeats(wave: Wave) -> Op[Sequence[object]]:
    """Searches of one prefix ask for the same listing and the same objects at the same moment."""
    identities = [_identity(request) for request in wave]
    distinct = dict(zip(identities, wave, strict=True))
    answers = dict(zip(distinct, (yield Joined(distinct.values())), strict=True))
    return [answers[identity] for identity in identities]


def _identity(request: Request[object]) -> Hashable:
    if isinstance(request, Get):
        return request.key, request.span
    if isinstance(request, List) and request.token is None:
        return request.prefix, request.after, request.limit, request.name
    return id(request)


def write(ctx: Context, records: Sequence[tuple[Namespace, Record]]) -> Op[None]:
    if any(record.entry.kind != DELETE for _, record in records):
        yield from before_writing(ctx, STORE)
    elif records:
        yield from before_deleting_items(ctx)
    by_namespace = defaultdict(list)
    for namespace, record in records:
        by_namespace[namespace].append(log.stamped(ctx, _dated(record, ctx.clock())))
    yield from gather((log.append(ctx, *pair) for pair in by_namespace.items()), WIDTH)


def _dated(record: Record, now: float) -> Record:
    """A put's time is close to its seq, even in a long batch. So a search can tell the newest items from a listing."""
    entry = record.entry
    if entry.kind != PUT:
        return record
    expires_at = now + entry.ttl if entry.ttl else NEVER
    return record._replace(entry=entry._replace(created_at=now, updated_at=now, expires_at=expires_at))


def check(op: base.Op) -> None:
    if not isinstance(op, GetOp | PutOp | SearchOp | ListNamespacesOp):
        raise InvalidArgumentError(f"{type(op).__name__} is not a store operation.")
    base.validate_op_namespace(op)
    if isinstance(op, SearchOp | ListNamespacesOp) and min(op.limit, op.offset) < 0:
        raise InvalidArgumentError("limit and offset cannot be negative.")
    if isinstance(op, SearchOp):
        filters.predicate(op.filter)
        if not isinstance(op.query, str | None):
            raise InvalidArgumentError(f"query must be a string, not {type(op.query).__name__}.")
    if isinstance(op, PutOp):
        limits.check_minutes("ttl", op.ttl)
        if not isinstance(op.value, Mapping | None):
            raise InvalidArgumentError(f"A store value must be a dict, not {type(op.value).__name__}.")
        limits.check_depth("The item's value", op.value, limits.ITEM_DEPTH)


def look_up(ctx: Context, namespace: Namespace, keys: Mapping[int, str]) -> Op[tuple[ItemListing, dict[int, Version]]]:
    """The items that these keys hold, with their values at hand."""
    wanted = {at: names.to_bytes(key) for at, key in keys.items()}

    def read(listing: ItemListing) -> Op[tuple[ItemListing, dict[int, Version]]]:
        yield from gather((pack.fetch_keys(wanted.values()) for pack in listing.packs), WIDTH)
        live = {at: version for at, key in wanted.items() if (version := listing.live(key, ctx.clock()))}
        yield from fetch_values(live.values())
        return listing, live

    return (yield from steadily((yield from list_keys(ctx, namespace, [*wanted.values()])), read))


def _get(ctx: Context, namespace: Namespace, ops: dict[int, GetOp], results: list[base.Result]) -> Op[None]:
    listing, live = yield from look_up(ctx, namespace, {at: str(op.key) for at, op in ops.items()})
    for at, version in live.items():
        results[at] = base.Item(**fields_of(ctx, namespace, version.entry, version.value))
    yield from log.refresh(
        ctx, listing, [*{it.entry.key: it for at, it in live.items() if ops[at].refresh_ttl}.values()]
    )


def _prepare(ctx: Context, index: Index | None, puts: list[PutOp]) -> Op[list[Record]]:
    """The records, which get their times and seqs only once the slow work of embedding is over."""
    values = [None if op.value is None else ctx.codec.dumps(dict(op.value), "The item's value") for op in puts]
    texts = [index.texts(op.value, op.index) if index and op.value is not None else [] for op in puts]
    vectors = (yield from index.embed_each(texts)) if index else [[]] * len(puts)
    records = []
    for op, value, own in zip(puts, values, vectors, strict=True):
        key, ttl = names.to_bytes(str(op.key)), op.ttl and op.ttl * 60
        entry = Entry(key, seqs.NONE, PUT, ttl=ttl)
        records.append(with_vectors(Record(entry, value), own) if value else Record(Entry(key, seqs.NONE, DELETE)))
    return records


def with_vectors(record: Record, vectors: Sequence[bytes]) -> Record:
    if not vectors:
        return record
    entry = record.entry._replace(vectors=len(vectors), dims=len(vectors[0]) // 4)
    return Record(entry, record.value, b"".join(vectors))
