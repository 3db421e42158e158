"""A reader for buckets written by langgraph-checkpoint-tigris 0.1.0.

    checkpoints/{thread}/{ns}/{checkpoint_id}/manifest.json              JSON: parent, metadata, type
    checkpoints/{thread}/{ns}/{checkpoint_id}/checkpoint.bin             the serialized checkpoint
    checkpoints/{thread}/{ns}/{checkpoint_id}/writes/{task_id}/{idx}.bin  channel and type in S3 metadata

Names are percent-encoded, and the root namespace is `__default__`. It stored no task paths.
"""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

from langgraph.checkpoint.base import CheckpointTuple

from langgraph_tigris._checkpoints.config import config_of
from langgraph_tigris._errors import UnsupportedError, damaged, missing
from langgraph_tigris._first_use.legacy import legacy_prefix
from langgraph_tigris._format.opaque import NEEDS_SERDE
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Get
from langgraph_tigris._io.waves import each
from langgraph_tigris._migrate.readers.bucket_threads import BucketThreads
from langgraph_tigris._migrate.readers.carried import CarriedCheckpoint


class LegacyThreads(BucketThreads):
    def thread_ids(self) -> Iterator[str]:
        root = legacy_prefix(self.ctx)
        pager, last = Pager(root), None
        while page := self.bucket._run(pager.next()):
            for meta in page:
                name = meta.key[len(root) :].partition("/")[0]
                if name != last and meta.key.endswith("/manifest.json"):
                    last = name
                    yield unquote(name)

    def checkpoints(self, thread_id: str) -> Iterator[CarriedCheckpoint]:
        root = f"{legacy_prefix(self.ctx)}{quote(thread_id, safe='')}/"
        folders: dict[tuple[str, ...], list[str]] = {}
        for meta in self.bucket._run(Pager(root).rest()):
            *start, rest = meta.key[len(root) :].split("/", 2)
            folders.setdefault(tuple(start), []).append(rest)
        for folder in sorted(folders, key=lambda names: [*map(unquote, names)]):
            # The manifest was written last, so without one the checkpoint was never acknowledged.
            if len(folder) == 2 and "manifest.json" in folders[folder]:
                writes = [name for name in folders[folder] if name.startswith("writes/") and name.count("/") == 2]
                writes.sort(key=lambda name: [*map(unquote, name.split("/"))])
                checkpoint_ns = "" if folder[0] == "__default__" else unquote(folder[0])
                yield CarriedCheckpoint(self._read(f"{root}{'/'.join(folder)}/", writes, thread_id, checkpoint_ns), {})

    def _read(self, start: str, writes: list[str], thread_id: str, checkpoint_ns: str) -> CheckpointTuple:
        names = ["manifest.json", "checkpoint.bin", *writes]
        bodies: dict[str, Any] = dict(
            zip(names, self.bucket._run(each(Get(start + name) for name in names)), strict=True)
        )
        for name, body in bodies.items():
            if body is None:
                raise missing(start + name)
        loads, name = self.saver.serde.loads_typed, "manifest.json"
        try:
            manifest = json.loads(bodies[name].data)
            kind, parent_id, metadata = manifest["type"], manifest["parent_checkpoint_id"], manifest["metadata"]
            name = "checkpoint.bin"
            checkpoint = loads((kind, bodies[name].data))
            pending = []
            for name in writes:
                about = {field.lower(): value for field, value in (bodies[name].metadata or {}).items()}
                value = loads((about["stype"], bodies[name].data))
                pending.append((unquote(name.split("/")[1]), unquote(about["channel"]), value))
        except (KeyError, TypeError, ValueError):
            why = "it is not as langgraph-checkpoint-tigris 0.1.0 wrote it, or the encryption key is wrong"
            raise damaged(start + name, why) from None
        if not isinstance(checkpoint, dict):
            raise UnsupportedError(NEEDS_SERDE)
        parent = config_of(thread_id, checkpoint_ns, parent_id) if parent_id else None
        saved: Any = checkpoint
        return CheckpointTuple(config_of(thread_id, checkpoint_ns, checkpoint["id"]), saved, metadata, parent, pending)
