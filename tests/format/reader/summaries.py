"""What a list of threads shows: the "Tickets" and "The status of a thread" parts of the page, and the headline."""

from collections import namedtuple

from .bodies import load_typed
from .keys import SEQ, THREAD, hash_of, label_of, matching, thread_id_of

Ticket = namedtuple("Ticket", "thread_id seq is_held")
Stand = namedtuple("Stand", "channel seq is_a_failure")

RELEASED_SIZE, ABANDONED_SIZE = 8, 9
INTERRUPT, ERROR = "__interrupt__", "__error__"
CANCELLATIONS = ("CancelledError(", "GeneratorExit(", "KeyboardInterrupt(", "SystemExit(")


def open_tickets(objects, threads, now):
    """Those that are not released, and have not ended."""
    tickets = matching(objects, rf"locks/({THREAD})/(({SEQ})\.(next|run|[0-9a-f]+))")

    def is_held(ticket):
        seconds = 30 if ticket[4] in ("next", "run") else int(ticket[4], 16) / 1000
        stored = objects[ticket[0]]
        return len(stored.data) != ABANDONED_SIZE and now <= stored.listed_at + seconds + 1

    def has_ended(ticket):
        thread, seq = threads.get(thread_id_of(ticket[1])), ticket[3]
        if ticket[4] not in ("next", "run"):
            return False
        if thread and thread.fence and seq < thread.fence and seq[-5:] != thread.fence[-5:]:
            return True
        later = [other[3] for other in tickets if other[1] == ticket[1] and other[4] == "next"]
        later += [latest.seq] if thread and (latest := thread.latest()) else []
        return any(other > seq and other[14:17] == hash_of(ticket[2])[:3] for other in later)

    return [
        Ticket(thread_id_of(ticket[1]), ticket[3], is_held(ticket))
        for ticket in tickets
        if len(objects[ticket[0]].data) != RELEASED_SIZE and not has_ended(ticket)
    ]


def summary(thread, tickets):
    latest = thread.latest()
    manifest = thread.manifest(latest)
    row, headline = thread.checkpoint(latest, manifest), load_typed(manifest.metadata).get("__thread", {})
    guests = {tag.split(".")[0].removesuffix("!guest") for tag in manifest.tags if tag.split(".")[0].endswith("!guest")}
    metadata = {field: value for field, value in row["metadata"].items() if label_of(field) not in guests}
    *_, oldest = (each for each in thread.checkpoints() if not each["checkpoint_ns"])
    return {
        "status": status(thread, latest, row["checkpoint"]["channel_values"], tickets),
        "metadata": metadata | headline.get("fields", {}) | thread.record(),
        "created": headline.get("created", oldest["checkpoint"]["ts"]),
        "preview": headline.get("preview"),
    }


def status(thread, latest, values, tickets):
    stands = tasks_that_stand(thread.writes_objects(latest))
    paused_at = entered_at(thread, latest, "interrupted")
    if any(ticket.is_held for ticket in tickets):
        return "busy"
    if any(stand.channel == INTERRUPT for stand in stands):
        return "interrupted"
    if any(stand.is_a_failure and stand.seq > paused_at for stand in stands):
        return "error"
    if not any(leaves_work(channel, value) for channel, value in values.items()):
        return "error" if stands else "idle"
    if paused_at:
        return "interrupted"
    if any(ticket.seq < latest.seq for ticket in tickets):
        return "unfinished"
    return "error" if stands or entered_at(thread, latest, "error") else "interrupted"


def tasks_that_stand(writes_objects):
    stands, finished = {}, set()
    for seq, task_id, task_path, writes in writes_objects:
        stops = [(channel, typed) for _, channel, *typed in writes if channel in (INTERRUPT, ERROR)]
        if not stops and any(idx >= 0 for idx, *_ in writes):
            finished.add(task_id)
        is_a_call = task_path.startswith("~__pregel_push, ~") and task_path.endswith(", 0000000001")
        for channel, typed in stops:
            if channel == ERROR and str(load_typed(typed)).startswith(CANCELLATIONS):
                stands.setdefault(task_id, Stand(channel, seq, False))
            else:
                stands[task_id] = Stand(channel, seq, channel == ERROR and not is_a_call)
    return [stand for task_id, stand in stands.items() if task_id not in finished]


def entered_at(thread, latest, status):
    """The highest seq of the activities that enter the checkpoint with that status, or "" if there is none."""
    pattern = rf"root/!recent\.({SEQ})\.{status}-{hash_of(latest.checkpoint_id)[:8]}(\.[0-9a-f]+)*"
    return max((match[1] for match in matching(thread.objects, pattern) if thread.counts(match[1])), default="")


def leaves_work(channel, value):
    if channel.startswith("join:"):
        finished = value[0] if isinstance(value, list | tuple) else value
        return set(finished) == set(channel.split(":")[1].split("+"))
    return channel == "__start__" or channel.startswith("branch:to:") or (channel == "__pregel_tasks" and bool(value))
