"""`store`: listing, reading and searching long-term memory. Looking refreshes no TTL."""

import json
from typing import Annotated, Any

import typer

from langgraph_tigris._cli import common, output
from langgraph_tigris._cli.common import Json, Url
from langgraph_tigris._errors import ConfigurationError, InvalidArgumentError, UnsupportedError
from langgraph_tigris._format import limits

_WIDTH = 200
Namespace = Annotated[str, typer.Argument(help="Labels joined by dots, such as users.ann.")]
Limit = Annotated[int, typer.Option(min=0, help="Show this many.")]


def namespaces(prefix: Namespace = "", limit: Limit = 100, url: Url = None, as_json: Json = False) -> None:
    """List namespaces. A label of * matches any.

    Example: langgraph-tigris store namespaces users
    """
    with common.opened(url) as persistence:
        listed = persistence.store.list_namespaces(prefix=common.labels(prefix), limit=limit + 1)
    common.finish(as_json, listed[:limit], *map(".".join, listed[:limit]))
    _say_if_short(len(listed), limit, "namespace")


def list_items(namespace: Namespace = "", limit: Limit = 20, url: Url = None, as_json: Json = False) -> None:
    """List the items in and below a namespace, newest first.

    Example: langgraph-tigris store list users.ann
    """
    search(namespace, limit=limit, url=url, as_json=as_json)


def get(namespace: Namespace, key: str, url: Url = None, as_json: Json = False) -> None:
    """Show one item.

    Example: langgraph-tigris store get users.ann home
    """
    from langgraph_tigris._cli import values
    from langgraph_tigris._format.plain import plain

    with common.opened(url) as persistence:
        item = persistence.store.get(common.labels(namespace), key, refresh_ttl=False)
    if item is None:
        raise InvalidArgumentError(f"There is no item {key!r} in {namespace!r}. See `store list`.")
    common.finish(as_json, plain(item.dict()), *values.lines(plain(item.value)))


def search(
    namespace: Namespace = "",
    query: Annotated[
        str | None, typer.Option(help="Rank by these words, or by meaning with LANGGRAPH_TIGRIS_EMBED.")
    ] = None,
    filter: Annotated[str | None, typer.Option(help='A JSON object, such as {"age": {"$gt": 30}}.')] = None,
    limit: Limit = 20,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Search items by their fields, their words or their meaning.

    Example: langgraph-tigris store search users --filter '{"kind": "fact"}'
    """
    from langgraph_tigris._format.plain import plain

    wanted, labels = None if filter is None else _filter(filter), common.labels(namespace)
    if query is not None and not query.strip():
        raise InvalidArgumentError("--query is empty. Leave it out to list the newest items.")
    with common.opened(url, embed=bool(query)) as persistence:
        _check_store(persistence.store, query, wanted or {})
        by_meaning = bool(getattr(persistence.store, "index_config", None))
        matching = persistence.store.search(labels, query=query, filter=wanted, limit=limit + 1, refresh_ttl=False)
    shown = matching[:limit]
    if as_json:
        output.as_json([plain(item.dict()) for item in shown])
    else:
        rows = [
            (".".join(i.namespace), i.key, i.updated_at, _abridged(plain(i.value)))
            + ((None if i.score is None else f"{i.score:.3f}",) if query else ())
            for i in shown
        ]
        output.table(("namespace", "key", "updated", "value") + (("score",) if query else ()), rows)
    _say_if_short(len(matching), limit, "item")
    if not matching and "*" in labels:
        output.say("A * matches any label only in `store namespaces`.", stderr=True)
    if query and (unscored := sum(item.score is None for item in shown)):
        output.say(f"Not ranked by --query, for lack of a vector: {output.count(unscored, 'item')}.", stderr=True)
    if query and not by_meaning and (unmatched := sum(not item.score for item in shown)):
        output.say(f"Shown last, with no word of --query: {output.count(unmatched, 'item')}.", stderr=True)


def _check_store(store: Any, query: str | None, wanted: dict[str, Any]) -> None:
    from langgraph_tigris import TigrisStore

    if query and not isinstance(store, TigrisStore) and not store.index_config:
        raise ConfigurationError(
            "In a database, --query needs LANGGRAPH_TIGRIS_EMBED and LANGGRAPH_TIGRIS_EMBED_DIMS. "
            "It does not work in SQLite."
        )
    # A database would take these for the names of fields, and find nothing.
    if not isinstance(store, TigrisStore) and wanted.keys() & {"$and", "$or"}:
        raise UnsupportedError("LangGraph's database stores have no $and or $or.")


def _say_if_short(count: int, limit: int, noun: str) -> None:
    """On standard error, so that a script still reads only the results."""
    if count > limit:
        output.say(f"There are more than these {limit:,}. Raise --limit to see them.", stderr=True)
    elif not count:
        output.say(f"No {noun} matches.", stderr=True)


def _abridged(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _WIDTH else f"{text[:_WIDTH]}..."


def _filter(text: str) -> Any:
    try:
        wanted = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InvalidArgumentError(f"--filter is not JSON: {error}.") from None
    except RecursionError:
        raise InvalidArgumentError(
            f"--filter is nested deeper than the limit of {limits.FILTER_DEPTH} levels."
        ) from None
    limits.check_depth("--filter", wanted, limits.FILTER_DEPTH)
    if not isinstance(wanted, dict):
        raise InvalidArgumentError('--filter takes a JSON object, such as {"kind": "fact"}.')
    return wanted


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON keeps only the last of two conditions on one name."""
    if len(fields := dict(pairs)) < len(pairs):
        raise InvalidArgumentError('--filter names a field twice. Join its conditions: {"n": {"$gt": 1, "$lt": 5}}.')
    return fields
