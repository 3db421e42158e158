"""A place to store things, with a view of its raw objects and a count of requests."""

import re
import threading
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import count

import boto3

from langgraph_tigris import TigrisSaver
from langgraph_tigris._api.connection import connect
from langgraph_tigris._first_use.check import before_writing
from langgraph_tigris._io import waves
from langgraph_tigris._io.driver import Driver
from langgraph_tigris._io.pager import Pager, exists
from langgraph_tigris._io.requests import Get, List, Put

# For pass_time(). The hour is a little long, so that it outlasts the grace period.
HOUR, DAY = 3700, 86400
UPGRADED = re.compile("(upgraded|encryption)/(store|threads|cache|3)$")
NOTE = re.compile("(^|/)due/(threads|items|cache)/")
NAMELESS_NOTE = re.compile("(^|/)due/[a-z]+/[0-9a-f]{10}/!scan$")

# What a warm turn sends in memory and in a folder. A server gets one LIST less, and its DELETE comes later.
A_TURN = {"List": 4, "Put": 6, "Head": 1, "Delete": 1}


class Backend:
    def __init__(self, kind, url, **options):
        self.kind, self.url, self.options = kind, url, options
        self.connection = connect(url, options)
        self.prefix = self.connection.address.prefix
        self.name = self.connection.address.name
        self.run = self.connection.driver.run
        self._aged = Counter()

    def pass_time(self, seconds):
        """Listings show what exists now as that much older."""
        bucket = self.connection.driver.bucket
        vars(bucket).pop("perform", None)
        self._aged.update(dict.fromkeys(self.objects(), seconds))

        def perform(request):
            result = type(bucket).perform(bucket, request)
            if not isinstance(request, List):
                return result
            return result._replace(objects=[s._replace(modified=s.modified - self._aged[s]) for s in result.objects])

        bucket.perform = perform

    def open(self, cls, **options):
        return cls(self.url, **self.options | options)

    def saver(self, **options):
        """A new saver, as another process would have: it remembers nothing."""
        saver = self.open(TigrisSaver, **options)
        if not options.keys() & {"client", "endpoint_url", "max_connections", "aws_access_key_id"}:
            # Making a client takes longer than most tests.
            driver = Driver(self.connection.driver.bucket, self.connection.driver.workers)
            saver._connection = replace(saver._connection, driver=driver)
        return saver

    def store(self, index=None, ttl=None, fallback=None, **options):
        return self.saver(**options).store(index=index, ttl=ttl, fallback=fallback)

    def client(self, **options):
        return boto3.Session().client("s3", **self.options | options)

    @cached_property
    def s3(self):
        return self.client()

    def objects(self, under=""):
        """All but the notes, and the markers that say that the prefix is upgraded, and how it is encrypted."""
        listed = self.run(Pager(self.prefix + under).rest())
        return [meta for meta in listed if not (UPGRADED.search(meta.key) or NOTE.search(meta.key))]

    def keys(self, under=""):
        return [stored.key for stored in self.objects(under)]

    def bodies(self, under=""):
        """The keys of the objects that hold data."""
        return without_fences(stored.key for stored in self.objects(under) if stored.size)

    def remains(self):
        """The keys, less the fences."""
        return without_fences(self.keys())

    def size(self):
        return sum(stored.size for stored in self.objects())

    def read(self, key):
        return self.run(waves.one(Get(key))).data

    def write(self, key, data):
        self.run(waves.one(Put(key, data)))

    def delete(self, *keys):
        self.run(waves.delete(keys))


def is_only_a_fence(keys):
    """What a deleted thread keeps."""
    return len(keys) == 1 and not without_fences(keys)


def without_fences(keys):
    """A fence tells nothing but the thread's id and a seq."""
    return [key for key in keys if not re.search(r"(^|/)root/!fence\.[0-9a-f]{22}$", key)]


def versioned(backend):
    if backend.kind == "minio":
        backend.s3.put_bucket_versioning(Bucket=backend.name, VersioningConfiguration={"Status": "Enabled"})
    return backend


def every_version(backend):
    pages = backend.s3.get_paginator("list_object_versions").paginate(Bucket=backend.name)
    kinds = ("Versions", "DeleteMarkers")
    keys = (each["Key"] for page in pages for kind in kinds for each in page.get(kind, ()))
    return without_fences(key for key in keys if not (UPGRADED.search(key) or NAMELESS_NOTE.search(key)))


class Tally:
    def __init__(self):
        self.waves = []

    @property
    def requests(self):
        return [request for wave in self.waves for request in wave]

    @property
    def kinds(self):
        return Counter(type(request).__name__ for request in self.requests)


def still_clock():
    """It moves by a microsecond each time that it is read, however long the machine pauses."""
    return count(time.time(), 1e-6).__next__


@contextmanager
def unhurried(holder):
    """Stops the real clock for a saver or store, which after a slow request would send another to be safe."""
    ctx, still, is_over = holder._ctx, still_clock(), False
    clock = ctx.clock
    if clock is time.time:
        # A lease keeps the clock that it began with.
        vars(ctx)["clock"] = lambda: clock() if is_over else still()
    try:
        yield holder
    finally:
        vars(ctx)["clock"], is_over = clock, True


@contextmanager
def counting(holder):
    """Records the waves of a saver's or store's sync calls."""
    driver, tally = holder._connection.driver, Tally()
    original = driver._wave

    def wave(requests):
        if requests:
            tally.waves.append(list(requests))
        return original(requests)

    driver._wave = wave
    try:
        with unhurried(holder):
            yield tally
    finally:
        del driver._wave


def set_clock(holder, clock):
    holder._connection = replace(holder._connection, ctx=replace(holder._connection.ctx, clock=clock))
    return holder


def checked(holder):
    """Makes the first-use check now, so that a count of requests leaves it out."""
    holder._run(before_writing(holder._ctx, holder._area))
    # And the look for tombstones, which goes beside a process's first listing of a thread.
    holder._run(exists(holder._ctx.keys.threads))
    return holder


def unchecked(holder):
    """It writes beside data under any key, as release 0.2 did."""
    holder._ctx.checks.once = lambda name, check: waves.delete([])
    return holder


def wait_for_the_background():
    for thread in threading.enumerate():
        if thread.name == "langgraph-tigris-background":
            thread.join()
