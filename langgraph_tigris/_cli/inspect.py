"""Commands that only read threads: threads, du, history, show and diff."""

from typing import Annotated, Any

import typer

from langgraph_tigris._cli import common, output
from langgraph_tigris._cli.common import Fork, Json, Since, Thread, Url
from langgraph_tigris._errors import InvalidArgumentError

Checkpoint = Annotated[str | None, typer.Argument(help="A checkpoint id. Default: the latest.", show_default=False)]
Namespace = Annotated[str, typer.Option("--ns", help="A subgraph's namespace, as `history` shows it.")]


def threads(
    user: Annotated[str | None, typer.Option(help="Only the threads that this user_id was ever in.")] = None,
    where: Annotated[
        list[str] | None, typer.Option(help="FIELD=VALUE: a value that an indexed field has ever had.")
    ] = None,
    status: Annotated[str | None, typer.Option(help="idle, interrupted, error, busy or unfinished.")] = None,
    since: Since = None,
    query: Annotated[str | None, typer.Option(help="Only the threads that have all these words.")] = None,
    channels: Annotated[list[str] | None, typer.Option("--value", help="A channel to show. Repeatable.")] = None,
    limit: Annotated[int | None, typer.Option(min=0, help="Stop after this many.")] = None,
    fork: Fork = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List threads, newest first, with their status and what they wait for.

    Example: langgraph-tigris threads --status interrupted --value title
    """
    from langgraph_tigris._cli import values
    from langgraph_tigris._conversations.words import matcher
    from langgraph_tigris._format.plain import payload, plain
    from langgraph_tigris._index.search import with_sizes

    fields = common.pairs([*(where or ()), *([] if user is None else [f"user_id={user}"])])
    wanted: Any = status if status is None else status.strip().lower()
    with common.opened(url) as persistence, output.progress("Threads") as advance:
        saver = common.bucket_saver(persistence, fork)
        pairs = saver._runner.stream(
            with_sizes(saver._ctx, fields, wanted, limit, channels, common.time(since), matcher(saver._ctx, query))
        )
        rows: list[dict[str, Any]] = [
            vars(info)
            | {name: getattr(summary, name) for name in ("status", "updated_at")}
            | {name: plain(getattr(summary, name)) for name in ("metadata", "values", "config")}
            | {"interrupts": [payload(each) for each in summary.interrupts]}
            for summary, info in output.counted(pairs, advance)
        ]
    if as_json:
        return output.as_json(rows)
    return output.table(
        ("thread", "last activity", "checkpoints", "status", "user", "waits for", *(channels or ())),
        (
            (
                *(row[name] for name in ("thread_id", "updated_at", "checkpoints", "status")),
                *map(values.brief, (row["metadata"].get("user_id"), row["interrupts"] or None)),
                *(values.brief(row["values"].get(channel)) for channel in channels or ()),
            )
            for row in rows
        ),
    )


def du(
    limit: Annotated[int, typer.Option(min=0, help="Show this many of the largest threads.")] = 20,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Show bytes and objects by area, by fork or snapshot, and by thread. Old versions are not counted.

    Example: langgraph-tigris du --limit 5
    """
    from langgraph_tigris._admin.usage import usage

    with common.opened(url) as persistence, output.progress("Objects") as advance:
        saver = common.bucket_saver(persistence)
        used = saver._run(usage(saver._forking(), limit, lambda done: advance(done, None)))
    if as_json:
        return output.as_json(used)
    output.table(("area", "bytes", "objects"), (tuple(vars(each).values()) for each in used.areas))
    if used.forks:
        output.say("")
        columns = ("kept alive by", "bytes", "objects", "kind", "bytes that a drop frees")
        output.table(columns, (tuple(vars(each).values()) for each in used.forks))
    output.say("")
    return output.table(("thread", "bytes", "objects"), (tuple(vars(each).values()) for each in used.threads))


def history(
    thread: Thread,
    limit: Annotated[int, typer.Option(min=1, help="Show this many of the newest checkpoints.")] = 100,
    fork: Fork = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Show a thread's steps with their times, nodes, messages and errors, and its branches and subgraphs.

    Example: langgraph-tigris history chat-7
    """
    from langgraph_tigris._cli import tree, values
    from langgraph_tigris._format.plain import plain

    with common.opened(url) as persistence:
        saver = common.saver_of(persistence, fork)
        latest = values.find(saver, common.config(thread))
        rows = [
            {
                "checkpoint_ns": saved.config["configurable"]["checkpoint_ns"],
                "checkpoint_id": saved.checkpoint["id"],
                "parent_id": saved.parent_config and saved.parent_config["configurable"]["checkpoint_id"],
                "parents": plain(saved.metadata.get("parents") or {}),
                "time": saved.checkpoint["ts"],
                **{field: plain(saved.metadata.get(field)) for field in ("step", "source", "run_id")},
                "updated": values.updated(saved),
                "interrupts": values.interrupts(saved),
                "errors": values.errors(saved),
                "messages": values.starts_of_messages(saved),
                "nodes": values.nodes(saved),
                "latest": saved.config == latest.config,
            }
            for saved in saver.list({"configurable": {"thread_id": thread}}, limit=limit)
        ]
    # An interrupt that a later step has passed is not pending.
    passed = {row["parent_id"] for row in rows}
    for row in rows:
        if passed & {row["checkpoint_id"], *(at for ns, at in row["parents"].items() if ns != row["checkpoint_ns"])}:
            row["interrupts"] = []
    if as_json:
        return output.as_json(rows)
    output.console().print(tree.build(thread, rows))
    if len(rows) == limit:
        output.say(f"These are the newest {limit}. Raise --limit for more.", stderr=True)
    return None


def show(
    thread: Thread,
    checkpoint: Checkpoint = None,
    ns: Namespace = "",
    fork: Fork = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Show the state at a checkpoint.

    Example: langgraph-tigris show chat-7
    """
    from langgraph_tigris._cli import values
    from langgraph_tigris._format.plain import plain

    with common.opened(url) as persistence:
        saver = common.saver_of(persistence, fork)
        saved = values.find(saver, common.config(thread, checkpoint, ns))
        state, waiting, errors = values.state(saver, saved), values.interrupts(saved), values.errors(saved)
    metadata = plain(saved.metadata)
    common.finish(
        as_json,
        {"checkpoint_id": saved.checkpoint["id"], "metadata": metadata, "values": state}
        | {"interrupts": waiting, "errors": errors},
        f"checkpoint {saved.checkpoint['id']}, step {metadata.get('step')}, {saved.checkpoint['ts']}",
        *values.lines(state | ({"interrupts": waiting} if waiting else {})),
        *(f"error: {error}" for error in errors),
    )


def diff(
    thread: Thread,
    first: Checkpoint = None,
    second: Checkpoint = None,
    fork: Annotated[str | None, typer.Option(help="Take the second checkpoint from this fork.")] = None,
    ns: Namespace = "",
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Compare two checkpoints of a thread, or the thread here and in a fork.

    Example: langgraph-tigris diff chat-7 --fork exp
    """
    from langgraph_tigris._cli import values

    if first is None and fork is None:
        raise InvalidArgumentError("Name a checkpoint to compare with the latest, or two checkpoints, or --fork.")
    with common.opened(url) as persistence:
        saver: Any = persistence.checkpointer
        other = common.saver_of(persistence, fork)
        sides = [
            (each, values.find(each, common.config(thread, at, ns))) for each, at in ((saver, first), (other, second))
        ]
        before, after = (values.state(*side) for side in sides)
    ids = [saved.checkpoint["id"] for _, saved in sides]
    if as_json:
        changed = [name for name in sorted(before | after) if before.get(name, ()) != after.get(name, ())]
        changes = {name: {"before": before.get(name), "after": after.get(name)} for name in changed}
        return output.as_json({"before": ids[0], "after": ids[1], "changed": changes})
    lines = values.difference(before, after, (ids[0], f"{ids[1]} in fork {fork}" if fork else ids[1]))
    for line in lines or ["The states are the same."]:
        output.say(line, {"+": "green", "-": "red"}.get(line[0], ""))
    return None
