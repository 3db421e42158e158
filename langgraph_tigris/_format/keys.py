"""Where the objects of a thread live. A *thread* or *folder* here is a key prefix that ends in a slash."""

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

from langgraph_tigris._format import names, seqs
from langgraph_tigris._format.seqs import Seq

# The digits fix the order within a checkpoint: markers, writes, manifest. A removal deletes the manifest first and
# the markers last. So a listing that still meets the manifest has missed none of the writes or markers before it.
RETIRED = "0-retired"
UNLISTED = "0-unlisted"
WRITES = "1-writes"
MANIFEST = "2-manifest"
# These sort before the checkpoints, so that the first page of a namespace shows them.
TOP = "!"
DRAFT = "!draft"
FENCE = "!fence"
HIDDEN = "!hidden"

VALUES = "values/"
SUBGRAPHS = "sub."
TAGS = "tags/"
IMPORTED = "imported."
HELD = "held."
RECEIPT = "receipt."
# The folder bucket's files before their rename. A crash leaves them behind.
TEMPORARY = ".tmp-"
# Sorts after every character of a key of ours.
END = "~"

SEQ = seqs.PATTERN
_GUEST = "!guest"
_PART = rf"((?:[0-9a-f]{{2}})*z)\.({RETIRED}|{UNLISTED}|{WRITES}|{MANIFEST})"
_NAME = re.compile(rf"(?:{_PART}|({DRAFT}|{FENCE}|{HIDDEN}))\.({SEQ})")
_THREAD = re.compile(r"(?:[^/]*!/)*[^/]+/")
_IMPORTED = re.compile(rf"{re.escape(IMPORTED)}({SEQ})\.([0-9a-f]{{1,14}})")
_TAG = re.compile(rf"([^./]+)\.([0-9a-f]{{32}})\.({SEQ})")
_ENTRY = re.compile(rf"([^./]+)/([0-9a-f]{{32}})/([^.]+)\.({SEQ})")


class Name(NamedTuple):
    """The last segment of a key in a namespace."""

    checkpoint_id: str
    kind: str
    seq: Seq


class Tag(NamedTuple):
    """An indexed field and its value, both as they stand in keys."""

    field: str
    digest: str
    seq: Seq

    def __str__(self) -> str:
        return ".".join(self)

    @classmethod
    def of(cls, field: str, value: object, seq: Seq = seqs.NONE) -> "Tag":
        return cls(names.label(field), names.digest(names.indexed(value)), seq)

    def as_guest(self) -> "Tag":
        """For someone who only answered an interrupt or edited the state, in a thread that is not theirs."""
        return self._replace(field=self.field + _GUEST)

    @property
    def is_guest(self) -> bool:
        return self.field.endswith(_GUEST)

    @classmethod
    def parse(cls, text: str) -> "Tag | None":
        match = _TAG.fullmatch(text)
        return cls(match[1], match[2], Seq(match[3])) if match else None


@dataclass(frozen=True)
class Keys:
    prefix: str

    @property
    def threads(self) -> str:
        return f"{self.prefix}threads/"

    @property
    def index(self) -> str:
        return f"{self.prefix}index/"

    @property
    def recent(self) -> str:
        return f"{self.prefix}recent/"

    @property
    def locks(self) -> str:
        return f"{self.prefix}locks/"

    @property
    def moved(self) -> str:
        """The lasting markers of what a fallback must not bring over again. They spell out no id."""
        return f"{self.prefix}moved/"

    @property
    def origins(self) -> str:
        """For each database that items were migrated from, the record of which they were."""
        return f"{self.prefix}origins/"

    @property
    def moving(self) -> str:
        """The tickets of those who move a thread or a namespace."""
        return f"{self.prefix}moving/"

    def moved_thread(self, thread_id: str) -> str:
        return f"{self.moved}threads/{names.digest(thread_id)}"

    def moved_namespace(self, namespace: tuple[str, ...], and_below: bool = False) -> str:
        return f"{self.moved}{'below' if and_below else 'items'}/{names.digest('/'.join(map(names.digest, namespace)))}"

    def moved_database(self, origin: str) -> str:
        return f"{self.moved}databases/{origin}"

    def moved_value(self, tag: Tag) -> str:
        return f"{self.moved}index/{tag.field}/{tag.digest}"

    def tickets(self, thread_id: str) -> str:
        return f"{self.locks}{names.thread(thread_id)}/"

    def thread(self, thread_id: str) -> str:
        return f"{self.threads}{names.thread(thread_id)}/"

    def thread_id(self, key: str) -> str | None:
        """The thread that a key under `threads` or `locks` belongs to."""
        match = _THREAD.match(key, key.index("/", len(self.prefix)) + 1)
        return names.parse_thread(match[0][:-1]) if match else None

    def entries(self, tag: Tag) -> str:
        return f"{self.index}{tag.field}/{tag.digest}/"

    def entry(self, thread_id: str, tag: Tag) -> str:
        return f"{self.entries(tag)}{names.thread(thread_id)}.{tag.seq}"

    def parse_entry(self, key: str) -> tuple[str, Tag] | None:
        match = _ENTRY.fullmatch(key, len(self.index))
        if match is None or (thread_id := names.parse_thread(match[3])) is None:
            return None
        return thread_id, Tag(match[1], match[2], Seq(match[4]))


def namespace(thread: str, checkpoint_ns: str) -> str:
    return f"{thread}{SUBGRAPHS}{names.label(checkpoint_ns)}/" if checkpoint_ns else f"{thread}root/"


def namespace_of(thread: str, key: str) -> str | None:
    segment, slash, _ = key[len(thread) :].partition("/")
    return f"{thread}{segment}/" if slash and (segment == "root" or segment.startswith(SUBGRAPHS)) else None


def checkpoint(folder: str, checkpoint_id: str) -> str:
    """The start of every key of one checkpoint."""
    return folder + names.reverse(checkpoint_id)


def part(folder: str, checkpoint_id: str, kind: str, seq: Seq) -> str:
    return f"{checkpoint(folder, checkpoint_id)}.{kind}.{seq}"


def hidden(folder: str, seq: Seq = seqs.NONE) -> str:
    return f"{folder}{HIDDEN}.{seq}"


def fence(thread: str, seq: Seq) -> str:
    return f"{namespace(thread, '')}{FENCE}.{seq}"


def draft(thread: str, seq: Seq) -> str:
    return f"{namespace(thread, '')}{DRAFT}.{seq}"


def is_fence(key: str) -> bool:
    return key.rpartition("/")[2].startswith((DRAFT, FENCE))


def value(thread: str, seq: Seq) -> str:
    return f"{thread}{VALUES}{seq}"


def tag(thread: str, name: Tag) -> str:
    return f"{thread}{TAGS}{name}"


def imported(thread: str, seq: Seq, saved_at: float) -> str:
    """Says that the thread's objects up to `seq` came from a migration, and count as written at `saved_at`."""
    return f"{thread}{IMPORTED}{seq}.{max(0, round(saved_at * 1e6)):x}"


def parse_imported(name: str) -> tuple[Seq, float] | None:
    match = _IMPORTED.fullmatch(name)
    return (Seq(match[1]), int(match[2], 16) / 1e6) if match else None


# A DeltaChannel lists the same few hundred keys at every turn.
@functools.lru_cache(8192)
def parse_name(segment: str) -> Name | None:
    match = _NAME.fullmatch(segment)
    if match is None:
        return None
    if match[1] is None:
        return Name("", match[3], Seq(match[4]))
    checkpoint_id = names.parse_reversed(match[1])
    return None if checkpoint_id is None else Name(checkpoint_id, match[2], Seq(match[4]))


def is_temporary(key: str) -> bool:
    return key.rpartition("/")[2].startswith(TEMPORARY)
