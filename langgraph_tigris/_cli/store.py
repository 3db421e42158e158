"""`store`: listing, reading and searching long-term memory. Looking refreshes no TTL."""

import json
from typing import Annotated, Any

import typer

from langgraph_tigris._cli import common, output
from langgraph_tigris._cli.common import Json, Url
from langgraph_tigris._errors import ConfigurationError, InvalidArgumentError

Namespace = Annotated[str, typer.Argument(help="Labels joined by dots, such as users.ann.")]
Limit = Annotated[int, typer.Option(min=0, help="Show this many.")]


def namespaces(prefix: Namespace = "", limit: Limit = 100, url: Url = None, as_json: Json = False) -> None:
    """List namespaces. A label of * matches any.

    Example: langgraph-tigris store namespaces users
    """
    with common.opened(url) as persistence:
        listed = persistence.store.list_namespaces(prefix=common.labels(prefix), limit=limit)
    common.finish(as_json, listed, *map(".".join, listed))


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

    with common.opened(url) as persistence:
        item = persistence.store.get(common.labels(namespace), key, refresh_ttl=False)
    if item is None:
        raise InvalidArgumentError(f"There is no item {key!r} in {namespace!r}. See `store list`.")
    common.finish(as_json, values.readable(item.dict()), *values.lines(values.readable(item.value)))


def search(
    namespace: Namespace = "",
    query: Annotated[str | None, typer.Option(help="Search by meaning. Needs LANGGRAPH_TIGRIS_EMBED.")] = None,
    filter: Annotated[str | None, typer.Option(help='A JSON object, such as {"age": {"$gt": 30}}.')] = None,
    limit: Limit = 20,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Search items by their fields or their meaning.

    Example: langgraph-tigris store search users --filter '{"kind": "fact"}'
    """
    from langgraph_tigris._cli import values

    wanted = _filter(filter) if filter else None
    with common.opened(url, embed=bool(query)) as persistence:
        if query and not getattr(persistence.store, "index_config", None):
            raise ConfigurationError("--query needs LANGGRAPH_TIGRIS_EMBED and LANGGRAPH_TIGRIS_EMBED_DIMS.")
        matching = persistence.store.search(
            common.labels(namespace), query=query, filter=wanted, limit=limit, refresh_ttl=False
        )
    if as_json:
        return output.as_json([values.readable(item.dict()) for item in matching])
    rows = [
        (".".join(i.namespace), i.key, i.updated_at, json.dumps(values.readable(i.value), ensure_ascii=False)[:200])
        + ((i.score and f"{i.score:.3f}",) if query else ())
        for i in matching
    ]
    return output.table(("namespace", "key", "updated", "value") + ("score",) * bool(query), rows)


def _filter(text: str) -> Any:
    try:
        wanted = json.loads(text)
    except ValueError as error:
        raise InvalidArgumentError(f"--filter is not JSON: {error}.") from None
    if not isinstance(wanted, dict):
        raise InvalidArgumentError('--filter takes a JSON object, such as {"kind": "fact"}.')
    return wanted
