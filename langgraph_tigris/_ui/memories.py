"""The store's namespaces and items. Looking refreshes no TTL."""

from langgraph_tigris._ui.visit import NotFoundError, Page, Visit

_ITEMS, _NAMESPACES = 20, 40


def listing(visit: Visit) -> Page:
    store, labels, query = visit.store, visit.all("ns"), (visit.get("q") or "").strip()
    skip, skip_labels = visit.number("skip"), visit.number("skip_ns")
    below = store.list_namespaces(prefix=labels, max_depth=len(labels) + 1, limit=_NAMESPACES + 2, offset=skip_labels)
    # The namespace itself is listed if it has items, and a label of * matches any.
    children = [each for each in below[: _NAMESPACES + 1] if each[:-1] == labels]
    items = store.search(labels, query=query or None, limit=_ITEMS + 1, offset=skip, refresh_ttl=False)
    # Those that have none of the words come last.
    items = [each for each in items if each.score or not query]
    values = {
        "labels": labels,
        "query": query,
        "children": children,
        "more_children": skip_labels + _NAMESPACES + 1 if len(below) > _NAMESPACES + 1 else None,
        "items": items[:_ITEMS],
        "more": skip + _ITEMS if len(items) > _ITEMS else None,
    }
    return Page("memories.html", values)


def item(visit: Visit) -> Page:
    labels, key = visit.all("ns"), visit.needed("key")
    found = visit.store.get(labels, key, refresh_ttl=False) if labels else None
    if found is None:
        raise NotFoundError(f"There is no item {key!r} in {labels!r}. It may have been deleted, or have expired.")
    return Page("memory.html", {"item": found})
