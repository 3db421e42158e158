"""A second reader, which follows docs/format.md and shares no code with the library.

When it disagrees with the library, one of the two has left the page. It holds the whole bucket in memory, and favours
being easy to compare with the page over being fast.
"""

import re
from collections import namedtuple
from math import inf

from .bodies import Bodies, Unreadable
from .items import read_cache, read_store
from .keys import Object, hash_of, label_of, matching, to_text, under, value_hash
from .summaries import open_tickets, summary
from .threads import index_entries, read_threads, recent_entries

ForkRecord = namedtuple("ForkRecord", "kind name seq source")
SHARED_AREAS = ("threads/", "index/", "recent/", "deleted/", "items/", "upgraded/")


def read(bucket, prefix, now, aes_keys=()):
    """Opens `prefix` of a bucket that is given as {key: (bytes, listed time in seconds)}."""
    objects = {key: Object(*stored) for key, stored in bucket.items()}
    return Prefix(under(objects, prefix), Bodies(aes_keys), now)


def bucket_of(record, prefix):
    """Of the native fork that has this record under that prefix."""
    name = to_text(record.name)
    words = re.sub("[^a-z0-9]+", "-", f"{record.source.partition('/')[0][:30]}-{name}".lower())[:52].strip("-")
    return f"{words}-{hash_of(f'{record.source}/{prefix}/{name}')[:10]}"


class Prefix:
    """What one prefix holds as of `cut`. An overlay also has `inherited`: its source's objects."""

    def __init__(self, own, bodies, now, inherited=None, cut=None):
        self.own, self.bodies, self.now, self.inherited = own, bodies, now, inherited or {}
        self.objects = {**own, **self.as_of(inf)} if cut is None else self.as_of(cut)

    def threads(self):
        return read_threads(self.objects, self.bodies)

    def index_entries(self):
        return index_entries(self.objects)

    def recent_entries(self):
        return recent_entries(self.objects)

    def locked_threads(self):
        return {ticket.thread_id for ticket in open_tickets(self.objects, self.threads(), self.now) if ticket.is_held}

    def summaries(self):
        """Of each thread that has a latest checkpoint."""
        threads = self.threads()
        tickets = open_tickets(self.objects, threads, self.now)
        return {
            thread_id: summary(thread, [ticket for ticket in tickets if ticket.thread_id == thread_id])
            for thread_id, thread in threads.items()
            if thread.latest()
        }

    def writable_parts(self):
        """The parts of the prefix whose encryption marker these keys open."""
        markers = matching(self.own, "encryption/(threads|store|cache)")
        return [match[1] for match in markers if self.bodies.opens_any(self.own[match[0]].data, match[0])]

    def store(self):
        return read_store(self.objects, self.bodies, self.now)

    def cache(self):
        return read_cache(self.objects, self.bodies, self.now)

    def records(self):
        """The forks, overlays and snapshots, by name."""
        keys = [match[0] for match in matching(self.objects, "(forks|overlays|snapshots)/[^/]+")]
        records = [ForkRecord(*self.bodies.fields(self.own[key].data, key)) for key in keys]
        pins = {match[1] for match in matching(self.own, r"pins/([0-9a-f]{8})(\.[0-9a-f]{13})?")}
        return {
            to_text(record.name): record
            for record in records
            if record.kind not in ("overlay", "snapshot") or record.seq[-8:] in pins
        }

    def open(self, name):
        kind, _, seq, source = self.records()[name]
        if kind in ("copy", "link"):
            return Prefix(under(self.own, f"forked/{label_of(name)}.{seq[-8:]}/"), self.bodies, self.now)
        cut = int(source, 16)
        if kind == "snapshot":
            return Prefix(self.own, self.bodies, self.now, self.inherited, cut)
        return Prefix(under(self.own, f"overlaid/{seq[-8:]}.{cut:013x}/"), self.bodies, self.now, self.as_of(cut))

    def as_of(self, cut):
        by_then = {key: stored for key, stored in self.own.items() if round(stored.listed_at * 1e6) <= cut}
        kept = {
            match[1]: Object(self.own[match[0]].data, int(match[2], 16) / 1e6)
            for match in matching(self.own, "kept/(.+)!([0-9a-f]{13})!([0-9a-f]{13})")
            if int(match[2], 16) <= cut <= int(match[3], 16)
        }
        inherited = {key: stored for key, stored in self.inherited.items() if f"gone/{key}" not in by_then}
        return {key: stored for key, stored in (inherited | kept | by_then).items() if key.startswith(SHARED_AREAS)}


__all__ = ["Unreadable", "bucket_of", "hash_of", "label_of", "read", "value_hash"]
