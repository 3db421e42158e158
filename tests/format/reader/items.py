"""Store and cache items: the "Logs and packs" part of the page, and the items of format 1."""

import struct
from collections import defaultdict, namedtuple
from itertools import islice
from math import dist, hypot, inf, isclose

from .bodies import floats, load_typed, require
from .keys import SEQ, folder_of, matching, to_text

PUT, DELETE, REFRESH = range(3)
NO_FLOOR = "0" * 22
Entry = namedtuple("Entry", "namespace key seq kind created_at updated_at ttl expires_at settled value vectors")

SIZES = "(?P<head_end>[0-9a-f]+)-(?P<entries_end>[0-9a-f]+)-[01]"
LOG_OR_PACK = (
    rf"(?P<bound_to>(?P<folder>items/.*!/)(?:0-log|1-pack)\.(?P<seq>{SEQ})(?:\.(?P<floor>{SEQ})\.[0-9a-f]{{14}})?)"
    rf"\.{SIZES}"
)


def read_store(objects, bodies, now):
    """The live items, by namespace and key."""
    folders = defaultdict(list)
    for match in matching(objects, LOG_OR_PACK):
        folders[match["folder"]].append(match)
    entries = [entry for matches in folders.values() for entry in counted(matches, objects, bodies)]
    for item in single_items(objects, "store", bodies):
        floor, _ = floor_of(folders.get(folder_of(item.namespace), ()))
        entries.append(item if item.seq > floor else item._replace(seq=f"{int(floor, 16) + 1:022x}"))
    histories = defaultdict(list)
    for entry in entries:
        histories[entry.namespace, entry.key].append(entry)
    return {place: item for place, history in histories.items() if (item := resolve(history, now))}


def read_cache(objects, bodies, now):
    items = single_items(objects, "cache", bodies)
    return {(item.namespace, item.key): item.value for item in items if item.expires_at > now}


def floor_of(matches):
    """The floor of one namespace, and the key of its authority."""
    floors = [(match["floor"], match[0]) for match in matches if match["floor"] not in (None, NO_FLOOR)]
    return max(floors, default=("", None))


def counted(matches, objects, bodies):
    """The entries of one namespace that its floor leaves."""
    floor, authority = floor_of(matches)
    for match in matches:
        if match[0] != authority and match["seq"] <= floor:
            continue
        for entry in entries_of(match, objects[match[0]].data, bodies):
            if match[0] == authority or entry.seq > floor:
                yield entry
            elif entry.kind != DELETE:
                yield entry._replace(kind=REFRESH)


def resolve(history, now):
    def expiry(put):
        return max(entry.expires_at for entry in history if entry.seq == put.seq and entry.kind != DELETE)

    changes = sorted((entry for entry in history if entry.kind != REFRESH), key=lambda entry: (entry.seq, entry.kind))
    if not changes or (winner := changes.pop()).kind == DELETE or expiry(winner) <= now:
        return None
    created_at, settled = winner.created_at, winner.settled
    for earlier in reversed(changes):
        if settled or earlier.kind == DELETE or expiry(earlier) <= created_at:
            break
        created_at, settled = min(created_at, earlier.created_at), earlier.settled
    return winner._replace(created_at=created_at, expires_at=expiry(winner))


def entries_of(match, data, bodies):
    if not data:
        return
    position = 0

    def section(part, block, size):
        nonlocal position
        position += size
        return data[position - size : position], f"{match['bound_to']}#{part}.{block}"

    labels, blocks, quantized_size, shared_dims, _, _ = bodies.fields(*section(0, 0, int(match["head_end"], 16)))
    namespace = tuple(map(to_text, labels))
    require(folder_of(namespace) == match["folder"], f"{match[0]} holds another namespace")
    rows = [row for number, block in enumerate(blocks) for row in bodies.fields(*section(1, number, block[2]))]
    values = []
    for number, block in enumerate(blocks):
        values += bodies.fields(*section(2, number, block[3])) if block[3] else [None] * block[1]
    quantized = section(3, 0, quantized_size)
    sections = [section(4, number, block[4]) for number, block in enumerate(blocks) if block[4]]
    require(position == len(data), f"{match[0]} is not as long as its head says")
    numbers = floats(b"".join(bodies.content(*vectors) for vectors in sections))
    if quantized_size:
        check_quantized(bodies.content(*quantized), numbers, shared_dims)
    numbers = iter(numbers)
    for (key, *fields, count, dims), value in zip(rows, values, strict=True):
        vectors = [list(islice(numbers, dims)) for _ in range(count)]
        yield Entry(namespace, to_text(key), *fields, value and load_typed(value), vectors)


def check_quantized(data, numbers, dims):
    """No reader needs part 3, so this only checks that it describes the exact vectors."""
    count = len(numbers) // dims
    columns, codes = floats(data[: 12 * count]), struct.unpack(f"{count * dims}b", data[12 * count :])
    for row in range(count):
        scale, distance, squared_length = columns[row::count]
        vector = numbers[row * dims :][:dims]
        approximation = [scale * code for code in codes[row * dims :][:dims]]
        require(isclose(dist(vector, approximation), distance, abs_tol=1e-4), "a quantized row has another distance")
        require(isclose(hypot(*vector) ** 2, squared_length, rel_tol=1e-4), "a quantized row has another length")


def single_items(objects, area, bodies):
    """The items that have an object each, as puts."""
    for match in matching(objects, rf"{area}/(.+)\.item"):
        labels, key, seq, created_at, updated_at, ttl, value, vectors = bodies.fields(objects[match[0]].data, match[0])
        expiries = [inf if ttl is None else updated_at + ttl]
        for stamp in matching(objects, rf"stamps/(.+)\.{seq}\.([0-9a-f]+)"):
            if area == "store" and stamp[1] == match[1]:
                expiries.append(int(stamp[2], 16) / 1000 or inf)
        namespace = tuple(map(to_text, labels))
        times = created_at, updated_at, ttl, max(expiries)
        yield Entry(namespace, to_text(key), seq, PUT, *times, False, load_typed(value), list(map(floats, vectors)))
