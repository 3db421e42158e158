"""The command that writes turns and store items as JSON lines."""

import sys
from typing import Annotated

import typer

from langgraph_tigris._cli import common, output
from langgraph_tigris._cli.common import Fork, Since, Url
from langgraph_tigris._errors import TigrisError, UnsupportedError


def export(
    user: Annotated[str | None, typer.Option(help="Only this user_id's turns.")] = None,
    since: Since = None,
    until: Since = None,
    namespaces: Annotated[
        list[str] | None, typer.Option("--namespace", help="Also the store items in and below it. Repeatable.")
    ] = None,
    fork: Fork = None,
    url: Url = None,
) -> None:
    """Write a line of JSON for each turn, and for each store item of the namespaces named.

    Example: langgraph-tigris export --user ann --namespace users.ann > ann.jsonl
    """
    from langgraph_tigris import TigrisStore

    span, prefixes = (common.time(since), common.time(until)), [common.labels(each) for each in namespaces or ()]
    # The fallback is opened so that the export says what it lacks.
    with common.opened(url, writes=True) as persistence:
        place = persistence if fork is None else persistence.open_fork(fork)
        parts = [common.bucket_saver(place).export(user, since=span[0], until=span[1])]
        if prefixes and not isinstance(place.store, TigrisStore):
            raise UnsupportedError("--namespace needs a store in a bucket or a folder.")
        parts += [place.store.export(prefixes)] if prefixes else []
        count, errors = 0, list[TigrisError]()
        for lines in parts:
            try:
                for line in lines:
                    sys.stdout.buffer.write(line.encode())
                    count += 1
            except TigrisError as error:
                errors.append(error)
    output.say(f"Exported {count:,} line{'' if count == 1 else 's'}.", stderr=True)
    if errors:
        raise errors[0] if len(errors) == 1 else TigrisError(" ".join(map(str, errors)))
