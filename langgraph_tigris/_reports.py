"""What the savers' own methods give back."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph.types import Interrupt

T = TypeVar("T")
Status = Literal["idle", "interrupted", "error", "busy", "unfinished"]


@dataclass(frozen=True)
class ThreadInfo:
    """`objects` and `bytes` include what waits to be freed."""

    thread_id: str
    last_activity: datetime
    checkpoints: int
    objects: int
    bytes: int


@dataclass(frozen=True)
class ThreadSummary:
    """A thread as of its latest checkpoint. `cursor` is text that `search_threads` takes as `before`.

    - `status` is "unreadable" if the latest checkpoint does not open, and the log then says why.
    - `created_at` and `updated_at` are the times of its first and latest checkpoints, not counting a subgraph's. A
      thread that release 0.2 began counts from the oldest that it still has.
    - `metadata` is the checkpoint's, overlaid by the thread's value of each indexed field, and then by what
      `update_thread` has set. So `user_id` is the owner's, whoever took the last step.
    - `last_message` is up to 120 characters of the last in the `messages` channel. For a DeltaChannel it is the last
      that was written in the past 25 steps.
    - `next` has the nodes that are due. A functional entrypoint that has stored nothing yet shows as `__start__`.
    - `interrupts` include those of subgraphs. `error` is the failed task's, if the status is "error".

    The evidence that a run was cut off is its lease, which copies, forks, snapshots and migrations leave behind. There,
    a thread with work left is "interrupted", or "error" if a task was cancelled.
    """

    thread_id: str
    status: Status | Literal["unreadable"]
    updated_at: datetime
    metadata: dict[str, Any]
    interrupts: "list[Interrupt]"
    values: dict[str, Any]
    config: "RunnableConfig"
    cursor: str = field(default="", compare=False, repr=False)
    # None only if the thread is unreadable.
    created_at: datetime | None = None
    last_message: str | None = None
    next: tuple[str, ...] = ()
    error: str | None = None


@dataclass
class Step:
    """What one node did, at the checkpoint `config`. `node` is None for input, and where no name was stored."""

    node: str | None
    config: "RunnableConfig"
    started_at: datetime
    ended_at: datetime
    messages: list[Any] = field(default_factory=list)
    # Its writes to the other channels.
    updates: list[tuple[str, Any]] = field(default_factory=list)
    interrupts: "list[Interrupt]" = field(default_factory=list)
    error: str | None = None


@dataclass
class Turn:
    """One run, or one `update_state`. `current` is False on a branch that time travel or an edit has left behind.

    `before` and `after` name the checkpoints that it started from and ended at. A run with None for its input is a
    "resume", and a subgraph is one step. With `durability="exit"`, LangGraph stores no input and no node names.
    """

    thread_id: str
    kind: Literal["input", "resume", "update"]
    started_at: datetime
    ended_at: datetime
    metadata: dict[str, Any]
    current: bool
    before: "RunnableConfig | None"
    after: "RunnableConfig"
    # The graph's input, or the answer that resumed it.
    input: Any = None
    steps: list[Step] = field(default_factory=list)
    # What it stopped at.
    interrupts: "list[Interrupt]" = field(default_factory=list)
    error: str | None = None

    @property
    def messages(self) -> list[Any]:
        """Those that it added or edited."""
        return [message for step in self.steps for message in step.messages]

    @property
    def nodes(self) -> list[str]:
        return [step.node for step in self.steps if step.node]


@dataclass
class Replayed:
    """One recorded turn, and what the new graph made of it. `skipped` says why it did not run.

    `recorded` and `answer` are each the text of the turn's last message, or the values of the interrupts that it
    stopped at. In a graph without messages, they are what the nodes wrote.
    """

    thread_id: str
    # None if the thread does not open.
    turn: Turn | None
    input: Any = None
    recorded: Any = None
    answer: Any = None
    error: str | None = None
    changed: bool = False
    skipped: str | None = None
    # Items that production overwrote later. The replay saw no value for them, which may explain a change.
    overwritten: list[tuple[tuple[str, ...], str]] = field(default_factory=list)
    # The thread in the fork that holds the new run.
    config: "RunnableConfig | None" = None


@dataclass(frozen=True)
class Snapshot:
    """One moment of the threads and the store, which `fork` and `restore` take in the place of its name."""

    version: str
    name: str | None
    created_at: datetime


@dataclass
class Changed(Generic[T]):
    added: list[T] = field(default_factory=list)
    changed: list[T] = field(default_factory=list)
    deleted: list[T] = field(default_factory=list)


@dataclass
class Changes:
    """`threads` has ids, and `items` has pairs of a namespace and a key. The other two give reasons, by name."""

    threads: Changed[str] = field(default_factory=Changed)
    items: Changed[tuple[tuple[str, ...], str]] = field(default_factory=Changed)
    # What `promote` leaves alone because the source has changed it since the fork, or because it is busy.
    refused: dict[str, str] = field(default_factory=dict)
    # What does not open, or does not exist.
    skipped: dict[str, str] = field(default_factory=dict)


@dataclass
class SweepReport:
    """`threads` and `checkpoints` no longer read. `objects` and `bytes` were deleted; `waiting` will be.

    `skipped` has the reason for each thread that does not open. `versions` were purged. `interrupted` counts the
    expired threads that were at a pause, and `spared` the idle ones that were held, busy or kept by
    `spare_interrupted`.
    """

    threads: list[str] = field(default_factory=list)
    checkpoints: int = 0
    objects: int = 0
    bytes: int = 0
    waiting: int = 0
    # Threads that were left alone because an object of theirs does not open, with the reason.
    skipped: dict[str, str] = field(default_factory=dict)
    # Old versions that `purge_versions` removed.
    versions: int = 0
    # How many of `threads` were waiting at an interrupt or a static pause.
    interrupted: int = 0
    # Idle threads that were kept for a hold, for being busy, or for `spare_interrupted`.
    spared: int = 0


@dataclass
class EraseReport:
    """`unreached` names each place where the user's data may remain."""

    threads: list[str] = field(default_factory=list)
    items: int = 0
    objects: int = 0
    versions: int = 0
    unreached: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Problem:
    """What `verify` found. Nothing uses an "orphaned" object. An "unreadable" one needs another key or release."""

    kind: Literal["missing", "damaged", "unreadable", "orphaned"]
    object_key: str
    thread_id: str | None
    detail: str
    repaired: bool = False


@dataclass
class VerifyReport:
    """How many `threads`, `checkpoints` and `items` were read, and the `problems` that were found."""

    threads: int = 0
    checkpoints: int = 0
    items: int = 0
    problems: list[Problem] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Everything reads. Orphans only take up room."""
        return all(problem.kind == "orphaned" or problem.repaired for problem in self.problems)


@dataclass
class UpgradeReport:
    """`items` were packed, and `threads` indexed. While anything is `skipped`, the upgrade is not finished."""

    items: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    threads: int = 0


@dataclass
class RekeyReport:
    """`objects` were rewritten. The old key is still needed for what is `skipped`, and in each `unreached` place."""

    objects: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    unreached: list[str] = field(default_factory=list)


@dataclass
class MigrateReport:
    """`checkpoints`, `writes` and `items` count what the target was verified to hold; `copied`, what was new.

    `replaced` counts what was rolled back. `skipped` and `skipped_items` give the reason for what was not migrated, and
    `deleted` and `deleted_items` name what `delete=True` removed. If `migrate` raises, the last report that it gave to
    `progress` has the reasons.
    """

    threads: int = 0
    checkpoints: int = 0
    writes: int = 0
    items: int = 0
    copied: int = 0
    # Threads and items that had changed in the target, and were rolled back.
    replaced: int = 0
    # What was not migrated, with the reason: threads by id, and items as "label.label/key" or by their object's key.
    skipped: dict[str, str] = field(default_factory=dict)
    skipped_items: dict[str, str] = field(default_factory=dict)
    # What `delete=True` removed because the source had deleted it. Without that, these are among the skipped.
    deleted: list[str] = field(default_factory=list)
    deleted_items: list[str] = field(default_factory=list)
