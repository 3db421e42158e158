"""Looking inside the store's objects, and planting items as version 0.1 wrote them."""

from langgraph_tigris._format import items, names, pack_keys
from langgraph_tigris._format.packs import PUT
from langgraph_tigris._format.records import Item
from langgraph_tigris._io.requests import Put
from langgraph_tigris._io.waves import each
from langgraph_tigris._store.listing import ItemScan


def stored_values(holder, packs_only=False):
    """Every value whose bytes are in a log or a pack, whether or not it can still be read."""
    ctx, values = holder._ctx.cold(), []
    for listing in holder._run(ItemScan(ctx, ctx.keys.prefix + pack_keys.ITEMS).rest()):
        for pack in listing.listed:
            holder._run(pack.fetch_all())
            if pack.name.generation or not packs_only:
                values += [ctx.codec.loads(*record.value) for record in pack.records() if record.entry.kind == PUT]
    return values


def put_old(holder, namespace, key, value, ttl=None, refreshed_until=None, vectors=(), skew=0):
    """`ttl` is in seconds. Gives the object's key."""
    ctx, name = holder._ctx, items.name(namespace, key)
    now = ctx.clock() + skew
    seq = f"{int(now * 1e6):014x}00000000"
    labels = tuple(map(names.to_bytes, namespace))
    item = Item(labels, names.to_bytes(key), seq, now, now, ttl, ctx.codec.dumps(value, ""), tuple(vectors))
    expiry = "0" if ttl is None else f"{round((refreshed_until or now + ttl) * 1000):012x}"
    object_key = f"{ctx.keys.prefix}store/{name}.item"
    body, _ = ctx.codec.pack(ctx.keys.prefix, object_key, item)
    holder._run(each([Put(f"{ctx.keys.prefix}stamps/{name}.{seq}.{expiry}"), Put(object_key, body)]))
    return object_key
