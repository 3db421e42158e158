"""From all the entries of one key to what the key holds now. Reads and merges share this, so they agree."""

from collections.abc import Sequence

from langgraph_tigris._format.packs import DELETE, PUT, REFRESH, Entry


def fold(entries: Sequence[Entry]) -> tuple[int, Entry] | None:
    """Which of them is the newest put or delete, and that entry with the times that the others give it.

    The order of the entries does not matter, and neither does having one twice.
    """
    if len(entries) == 1:
        return None if entries[0].kind == REFRESH else (0, entries[0])
    expiries: dict[str, float] = {}
    for entry in entries:
        if entry.kind != DELETE:
            expiries[entry.seq] = max(entry.expires_at, expiries.get(entry.seq, 0))
    # A sweep turns an expired put into a delete of the same seq, which must win.
    versions = [at for at, entry in enumerate(entries) if entry.kind != REFRESH]
    versions.sort(key=lambda at: (entries[at].seq, entries[at].kind, -entries[at].created_at), reverse=True)
    if not versions:
        return None
    if (newest := entries[versions[0]]).kind != PUT:
        return versions[0], newest
    created_at, settled = newest.created_at, newest.settled
    for older in (entries[at] for at in versions[1:]):
        if settled:
            break
        # An item keeps its created_at through overwrites, but not through a delete or an expiry.
        if older.kind == DELETE or (older.created_at < created_at and expiries[older.seq] <= created_at):
            settled = True
        else:
            created_at, settled = min(created_at, older.created_at), older.settled
    return versions[0], newest._replace(created_at=created_at, settled=settled, expires_at=expiries[newest.seq])


def under_floor(entry: Entry) -> Entry:
    """A dead entry revives nothing. But if the floor's pack has the same put, this copy may know a later expiry."""
    return Entry(entry.key, entry.seq, REFRESH, expires_at=0 if entry.kind == DELETE else entry.expires_at)
