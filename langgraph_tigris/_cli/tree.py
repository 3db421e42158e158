"""A thread's checkpoints as a tree: each line of descent is flat, and branches and subgraphs hang off it."""

import json
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

from rich.tree import Tree

from langgraph_tigris._cli import output

Row = dict[str, Any]
_DEPTH = 40


def build(thread_id: str, rows: list[Row]) -> Tree:
    by_key = {(row["checkpoint_ns"], row["checkpoint_id"]): row for row in rows}
    children: dict[tuple[str, str], list[Row]] = defaultdict(list)
    calls: dict[tuple[str, str] | None, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["checkpoint_id"]):
        namespace = row["checkpoint_ns"]
        if row["parent_id"] != row["checkpoint_id"] and (namespace, row["parent_id"]) in by_key:
            children[namespace, row["parent_id"]].append(row)
        else:
            callers = [at for at in row["parents"].items() if at in by_key and len(at[0]) < len(namespace)]
            calls[max(callers, key=lambda at: len(at[0]), default=None)].append(row)
    root = Tree(output.text(f"thread {thread_id}", "bold"))
    waiting = [(_heading(root, row), row, 0) for row in calls[None]]
    while waiting:
        parent, row, depth = waiting.pop(0)
        while True:
            key = (row["checkpoint_ns"], row["checkpoint_id"])
            node = parent.add(_label(row))
            for start in row["messages"]:
                node.add(output.text(start))
            for error in row["errors"]:
                node.add(output.text(f"error: {error[:200]}", "red"))
            for value in row["interrupts"]:
                node.add(output.text(f"waiting at interrupt: {json.dumps(value, ensure_ascii=False)[:200]}", "yellow"))
            waiting += [(_heading(node, first), first, depth + 1) for first in calls[key]]
            if not children[key]:
                break
            # The newest child carries the line on, since it leads to the latest.
            *older, row = children[key]
            under = node if depth < _DEPTH else parent
            waiting += [(under.add(output.text("branch", "magenta")), other, depth + 1) for other in older]
    return root


def _heading(parent: Tree, row: Row) -> Tree:
    return parent.add(output.text(f"subgraph {row['checkpoint_ns']}", "cyan")) if row["checkpoint_ns"] else parent


def _label(row: Row) -> Any:
    wrote = f"  wrote {', '.join(row['updated'])}" if row["updated"] else ""
    wrote += f"  runs {', '.join(dict.fromkeys(row['nodes']))}" if row["nodes"] else ""
    time = f"{datetime.fromisoformat(row['time']).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    label = output.text(f"step {row['step']!s:>2}  {row['source']!s:6}  {time}  ")
    latest = "  (latest)" if row["latest"] else ""
    return label + output.text(row["checkpoint_id"], "dim") + output.text(wrote + latest)
