"""Probing a bucket for each thing that the library relies on."""

import statistics
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.thread_listing import ThreadScan
from langgraph_tigris._errors import ConfigurationError, EncryptionError, TigrisError
from langgraph_tigris._first_use import encryption, legacy
from langgraph_tigris._first_use.bucket import expiry_by_rules, location_of_bucket, stale_reads
from langgraph_tigris._forks import overlays, tigris_snapshots
from langgraph_tigris._io import notes
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager, delete_under, exists
from langgraph_tigris._io.requests import Copy, Delete, Describe, Get, Head, List, Op, Put, Request, Sleep
from langgraph_tigris._io.waves import both, one
from langgraph_tigris._retention.erase import Erasure

Status = Literal["ok", "warn", "fail", "unknown"]
_SAMPLES = 5
_SLOW_MS = 100
_ORDER = ("b", "a/x", "a-1", "a!", "a0", "a.z")
_LONG_KEY_BYTES = 1000


class Finding(NamedTuple):
    check: str
    status: Status
    detail: str


class Doctor:
    def __init__(self, ctx: Context, url: str, bucket: str, is_local: bool, on_tigris: bool) -> None:
        self.ctx, self.url, self.bucket, self.is_local, self.on_tigris = ctx, url, bucket, is_local, on_tigris
        self.probe = f"{ctx.keys.prefix}doctor/{ctx.sequencer.next()}/"
        self.findings: list[Finding] = []
        self._can_overlay: bool | None = None

    def _note(self, check: str, status: Status, detail: object = "") -> None:
        self.findings.append(Finding(check, status, str(detail)))

    def _try(self, check: str, op: Op[object]) -> Op[bool]:
        try:
            yield from op
        except TigrisError as error:
            self._note(check, "fail", error)
            return False
        self._note(check, "ok")
        return True

    def run(self) -> Op[list[Finding]]:
        if not (yield from self._try("reach and LIST", one(List(self.ctx.keys.threads, limit=1)))):
            self._note("everything else", "unknown", "Mend that first.")
            return self.findings
        if (yield from self._try("PUT", one(Put(self.probe + "a", b"probe")))):
            yield from self._probe()
        else:
            self._note("GET, COPY, DELETE, listing and latency", "unknown", "They need an object of our own to try.")
        native = yield from self._forks()
        yield from self._deletes(native)
        yield from self._lifecycle()
        yield from self._location()
        yield from self._encryption()
        yield from self._stored()
        yield from self._garbage()
        if (yield from legacy.has_legacy_threads(self.ctx)):
            self._note("earlier saver", "warn", legacy.ADVICE)
        return self.findings

    def _probe(self) -> Op[None]:
        key = self.probe + "a"
        readable = yield from self._try("GET and HEAD", _holds_probe(key))
        yield from self._try("COPY", _copies(key, self.probe + "b"))
        try:
            yield from self._listing()
        except TigrisError as error:
            self._note("listing", "fail", error)
            # The last step finds what to delete by listing it.
            with suppress(TigrisError):
                yield [Delete([self.probe + "order/" + name for name in _ORDER])]
        if not self.is_local:
            yield from self._long_keys()
        self._can_overlay = (yield from one(Put(key, b"probe", immutable=True))) is None
        yield from self._try("locks", _renews(self.probe + "ticket"))
        if readable:
            yield from self._latency({"LIST": List(self.probe, limit=8), "GET": Get(key), "PUT": Put(key, b"probe")})
        if not (yield from self._try("DELETE", _empties(self.probe))):
            return
        erasure = Erasure(self.ctx)
        try:
            yield from erasure.under(self.probe)
        except TigrisError as error:
            self._note("erasing old versions", "warn", error)
        else:
            self._note("erasing old versions", "warn" if erasure.report.unreached else "ok", *erasure.report.unreached)

    def _listing(self) -> Op[None]:
        folder = self.probe + "order/"
        keys = [folder + name for name in _ORDER]
        for count, key in enumerate(keys, 1):
            yield [Put(key)]
            if (listed := [s.key for s in (yield from Pager(folder, limit=2).rest())]) != sorted(keys[:count]):
                why = "out of order" if sorted(listed) == sorted(keys[:count]) else "behind the writes"
                self._note("listing", "fail", f"It is {why}, so a thread could roll back. Use another server.")
                return
        after = [meta.key for meta in (yield from Pager(folder, sorted(keys)[2]).rest())]
        if after == sorted(keys)[3:]:
            self._note("listing", "ok", "Sorted, and showed each write at once, as seen from this host.")
        else:
            self._note("listing", "fail", "The server ignores StartAfter. Use another server.")

    def _long_keys(self) -> Op[None]:
        """Only long thread ids and store namespaces need them."""
        padding = ("x" * 99 + "/") * ((_LONG_KEY_BYTES - len(self.probe.encode())) // 100)
        try:
            yield [Put(key := f"{self.probe}{padding}long")]
        except TigrisError as error:
            self._note("long keys", "warn", str(error).replace(key, self.probe + "..."))
        else:
            self._note("long keys", "ok")

    def _latency(self, requests: dict[str, Request[object]]) -> Op[None]:
        medians = {}
        for name, request in requests.items():
            times = []
            for _ in range(_SAMPLES):
                started = self.ctx.clock()
                yield [request]
                times.append((self.ctx.clock() - started) * 1000)
            medians[name] = statistics.median(times)
        turn = medians["LIST"] + 3 * medians["PUT"]
        detail = f"{', '.join(f'{name} {ms:.1f} ms' for name, ms in medians.items())}: about {turn:.0f} ms a turn."
        slow = max(medians.values()) > _SLOW_MS
        self._note(
            "latency", "warn" if slow else "ok", f"{detail} Run nearer to the bucket's region." if slow else detail
        )

    def _location(self) -> Op[None]:
        if location := (yield from location_of_bucket()):
            fault = None if self.ctx.bucket.single_region else stale_reads(self.bucket, location)
            self._note("location type", "fail" if fault else "ok", fault or location)
        elif self.on_tigris:
            detail = "It cannot be read. In the dashboard, check that it is Single-region or Multi-region."
            self._note("location type", "unknown", detail)

    def _encryption(self) -> Op[None]:
        for area in encryption.AREAS:
            try:
                yield from encryption.check(self.ctx, area, (yield from encryption.read_seals(self.ctx, area)))
            except TigrisError as error:
                # With no keys here, the application may well pass them in its code.
                self._note("encryption", "fail" if self.ctx.codec.ciphers else "warn", error)
                return
        self._note("encryption", "ok", "On." if self.ctx.codec.ciphers else "Off.")

    def _stored(self) -> Op[None]:
        """Open one checkpoint, since the probes pass whatever the encryption keys are."""
        listing = yield from ThreadScan(self.ctx).next()
        if not (listing and (listed := listing.listed())):
            return
        manifest, reader = next(iter(listed.values()))[0].manifest, ObjectReader(self.ctx, listing.thread)
        try:
            yield from reader.fetch([manifest])
            reader[manifest.key]
        except TigrisError as error:
            # With no keys here, the application may well pass them in its code.
            wrong_keys = isinstance(error, EncryptionError) and self.ctx.codec.ciphers
            self._note("a stored checkpoint", "fail" if wrong_keys else "warn", error)
        else:
            self._note("a stored checkpoint", "ok", "It opens. `verify` reads them all.")

    def _garbage(self) -> Op[None]:
        overdue, longest = [], 0.0
        for area, what in zip(notes.AREAS, ("threads", "store namespaces", "node cache entries"), strict=True):
            pager = Pager(notes.folder(self.ctx, area))
            parsed = [notes.parse(self.ctx, area, meta.key) for meta in (yield from pager.next())]
            if due := [note for note in parsed if note and note.time <= pager.now]:
                more = " or more" if not pager.done and parsed[-1] in due else ""
                overdue.append(f"{what}: {len({note.name for note in due}):,}{more}")
                longest = max(longest, pager.now - due[0].time)
        if not overdue:
            self._note("garbage", "ok", "None is overdue.")
            return
        detail = f"Overdue for up to {longest / 3600:.1f} hours ({', '.join(overdue)}). Processes that write free it"
        self._note("garbage", "warn" if longest > notes.DAY else "ok", f"{detail}, if their key may delete.")

    def _forks(self) -> Op[bool]:
        try:
            native = yield from tigris_snapshots.enabled(self.bucket)
        except ConfigurationError as error:
            self._note("forks", "unknown", error)
            return False
        if native or self.url.startswith("file:"):
            self._note("forks", "ok", "Native." if native else "As overlays, which copy nothing.")
        elif self._can_overlay is None:
            self._note("forks", "unknown", "They need an object of our own to try.")
        elif self._can_overlay:
            self._note("forks", "ok", "As overlays, which copy nothing.")
        else:
            self._note("forks", "warn", overlays.IGNORES_CONDITIONS)
        return native

    def _deletes(self, snapshots_on: bool) -> Op[None]:
        versioning: Any = {} if self.is_local or snapshots_on else None
        with suppress(ConfigurationError):
            if versioning is None:
                versioning = yield from one(Describe("versioning"))
        if snapshots_on or (versioning or {}).get("Status"):
            detail = "No: old versions stay, and are billed, until `erase` or `sweep --purge-versions` removes them."
            self._note("deletes erase", "warn", detail)
        elif versioning is None or self.on_tigris:
            self._note("deletes erase", "unknown", "Check the bucket's versioning and soft delete in its dashboard.")
        else:
            self._note("deletes erase", "ok")

    def _lifecycle(self) -> Op[None]:
        configuration: Any = {} if self.is_local else None
        with suppress(ConfigurationError):
            if configuration is None:
                configuration = yield from one(Describe("lifecycle"))
        if configuration is None:
            self._note("lifecycle rules", "unknown", "They cannot be read. Check that none expires objects here.")
        elif fault := expiry_by_rules(self.ctx, configuration.get("Rules", ())):
            self._note("lifecycle rules", "fail", fault)
        else:
            self._note("lifecycle rules", "ok")


def _holds_probe(key: str) -> Op[None]:
    body, present = yield from both(one(Get(key)), one(Head(key)))
    if not (present and body and body.data == b"probe"):
        raise TigrisError("An object that was just stored does not read back. Use another server.")


def _copies(source: str, key: str) -> Op[None]:
    yield [Copy(source, key)]
    yield from _holds_probe(key)


def _renews(key: str) -> Op[None]:
    """A lock is renewed by storing its ticket again, and judged by the time that a listing then shows."""
    times = []
    # The pause is for servers that give whole seconds.
    for pause in (0, 0.01, 1.1):
        yield [Sleep(pause)]
        yield [Put(key, b"probe")]
        times += [meta.modified for meta in (yield from Pager(key).rest())]
        if len(times) > 1 and times[-1] > times[0]:
            return
    raise TigrisError("An object that is stored again keeps its old time in listings, so a lock would not hold.")


def _empties(prefix: str) -> Op[None]:
    yield from delete_under(prefix)
    if (yield from exists(prefix)):
        raise TigrisError("Objects that were just deleted are still listed. Use another server.")
