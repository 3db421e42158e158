"""The delete window of docs/reliability.md, which is the only excuse for a checkpoint that cannot be read.

It is judged from the requests that the bucket saw, for one missing object and one checkpoint at a time.
An error names either an object or the prefix of a whole checkpoint, so `key` may be either.
"""

from langgraph_tigris._io.requests import Delete, Head, List, Put


def explains(events, key, checkpoint, since, parent_expired):
    """Whether the checkpoint may have lacked that object at some step after `since`."""
    put = [event for event in events if event.actor == "writer" and checkpoint.started < event.step <= checkpoint.ended]
    landed = next((event.step for event in put if _stores_a_manifest(event)), None)
    taken = next((event for event in events if _deletes(event, key)), None)
    if landed is None or taken is None or not _builds_on(events, checkpoint, key):
        return False
    if any(isinstance(event.request, Head) and not event.answer for event in put):
        # The first case: the put saw that a base was gone, and the error ends with the put.
        return (taken.actor == "deleter" or parent_expired) and since < checkpoint.ended
    # The second case: the put saw its bases, and landed too late for the delete to find it.
    return taken.actor == "deleter" and landed > _last_listing(events)


def taken_from_its_own_put(events, key, checkpoints):
    """Whether the delete took the object while the put that stored it was running. This excuses nothing."""
    taken = next((event.step for event in events if event.actor == "deleter" and _deletes(event, key)), None)
    return taken and any(each.started < _stored(events, key) < taken <= each.ended for each in checkpoints)


def _stores_a_manifest(event):
    return isinstance(event.request, Put) and "-manifest." in event.request.key


def _deletes(event, key):
    return isinstance(event.request, Delete) and event.request.keys[0].startswith(key) and event.answer is None


def _stored(events, key):
    return next(e.step for e in events if isinstance(e.request, Put) and e.request.key.startswith(key))


def _builds_on(events, checkpoint, key):
    """Whether the object was stored for one of the checkpoint's ancestors."""
    stored = _stored(events, key)
    while checkpoint.parent:
        # The parent's pending writes land just before the child's put starts.
        if checkpoint.parent.started < stored <= checkpoint.parent.ended or stored == checkpoint.started:
            return True
        checkpoint = checkpoint.parent
    return False


def _last_listing(events):
    """The step at which the delete began its latest listing."""
    return max(e.step for e in events if e.actor == "deleter" and isinstance(e.request, List) and not e.request.token)
