"""The keys that put threads in order of time, for `search_threads`.

An *activity* is an empty object at the top of a thread's root namespace. Its key says when the thread was written, and
which lists under recent/ have an entry for that. So a turn's first listing shows whether new entries are due, and a
delete finds them all.
"""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from langgraph_tigris._format import keys, names, seqs
from langgraph_tigris._format.keys import Keys, Tag
from langgraph_tigris._format.seqs import Seq

# Every thread is in the lists of WRITTEN, and in those of the other two while it has that status.
WRITTEN, INTERRUPTED, ERROR = "written", "interrupted", "error"
# In place of a value, for the list that has threads whatever their metadata.
ALL = "all"

_START = "!recent."
_FIELD_DIGITS = 4
# More would not fit in a file name.
_VALUES_A_KEY = 6
_ACTIVITY = re.compile(
    rf"{_START}({keys.SEQ})\.({WRITTEN}|{INTERRUPTED}|{ERROR})(?:-([0-9a-f]{{8}}))?((?:\.[0-9a-f]{{28}})*)"
)
_ENTRY = re.compile(rf"[a-z]+/[0-9a-z]+/({keys.SEQ}\.([^.]+))")


class Activity(NamedTuple):
    seq: Seq
    status: str
    # For an interrupt or an error, the `checkpoint_hash` of the checkpoint that has it.
    checkpoint: str
    # The `value_hash` of each of the thread's indexed values.
    values: tuple[str, ...]

    def key(self, thread: str) -> str:
        status = f"{self.status}-{self.checkpoint}" if self.checkpoint else self.status
        return keys.namespace(thread, "") + _START + ".".join((self.seq, status, *self.values))

    def entries(self, layout: Keys, thread_id: str) -> list[str]:
        name = entry_name(self.seq, thread_id)
        return [folder(layout, self.status, value) + name for value in (ALL, *self.values)]


def activities(seq: Seq, status: str, checkpoint: str, values: Iterable[str]) -> list[Activity]:
    """One activity, or several of one seq if there are many values."""
    ordered = tuple(sorted(values))
    starts = range(0, len(ordered) or 1, _VALUES_A_KEY)
    return [Activity(seq, status, checkpoint, ordered[at : at + _VALUES_A_KEY]) for at in starts]


def parse(segment: str) -> Activity | None:
    match = _ACTIVITY.fullmatch(segment)
    return Activity(Seq(match[1]), match[2], match[3] or "", tuple(match[4].split(".")[1:])) if match else None


def checkpoint_hash(checkpoint_id: str) -> str:
    return names.digest(checkpoint_id)[:8]


@functools.lru_cache(1024)
def value_hash(field: str, digest: str) -> str:
    """From the first two parts of a Tag."""
    return names.digest(field)[:_FIELD_DIGITS] + digest[:24]


def field_of(value: str) -> str:
    return value[:_FIELD_DIGITS]


def folder(layout: Keys, status: str, value: str) -> str:
    return f"{layout.recent}{status}/{value}/"


def folder_of(layout: Keys, entry: str) -> str:
    return folder(layout, *entry[len(layout.recent) :].split("/")[:2])


def entry_name(seq: Seq, thread_id: str) -> str:
    """The newest sorts first."""
    return f"{seqs.reverse(seq)}.{names.thread(thread_id)}"


def entry_time(name: str) -> float:
    return seqs.seconds(seqs.reverse(name[: seqs.LENGTH]))


class Entry(NamedTuple):
    name: str
    thread_id: str


def parse_entry(layout: Keys, key: str) -> Entry | None:
    match = _ENTRY.fullmatch(key, len(layout.recent))
    thread_id = names.parse_thread(match[2]) if match else None
    return Entry(match[1], thread_id) if match and thread_id is not None else None


def seq_of(layout: Keys, key: str) -> Seq:
    """As `seqs.of_key`, but also for an activity and its entries."""
    if key.startswith(layout.recent):
        entry = parse_entry(layout, key)
        return seqs.reverse(entry.name[: seqs.LENGTH]) if entry else seqs.NONE
    activity = parse(key.rpartition("/")[2])
    return activity.seq if activity else seqs.of_key(key)


def entries_of(layout: Keys, thread_id: str, thread_keys: Iterable[str]) -> list[str]:
    """The entries under index/ and recent/ that the tags and activities among these keys of a thread lead to."""
    entries = []
    for start, _, segment in (key.rpartition("/") for key in thread_keys):
        if start.endswith("/tags") and (tag := Tag.parse(segment)):
            entries.append(layout.entry(thread_id, tag))
        elif activity := parse(segment):
            entries += activity.entries(layout, thread_id)
    return list(dict.fromkeys(entries))
