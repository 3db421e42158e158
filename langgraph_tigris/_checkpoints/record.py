"""Reading the record that `update_thread` keeps."""

from langgraph_tigris._checkpoints.listing import CheckpointPart, NamespaceListing
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.top import list_top
from langgraph_tigris._errors import EncryptionError, MissingObjectError, damaged
from langgraph_tigris._format import thread_record
from langgraph_tigris._format.thread_record import Record
from langgraph_tigris._io.requests import Op


def read_record(reader: ObjectReader, root: NamespaceListing) -> Op[Record]:
    return thread_record.merged((yield from read_versions(reader, root))[1])


def read_versions(reader: ObjectReader, root: NamespaceListing) -> Op[tuple[NamespaceListing, list[Record]]]:
    """Oldest first, with the listing that has them. That is a later one if an update has come between."""
    while True:
        yield from reader.fetch(root.record)
        try:
            return root, [_version(reader, part) for part in root.record]
        except MissingObjectError:
            failed, root = root, (yield from list_top(root.namespace))
            if root.record == failed.record:
                raise


def _version(reader: ObjectReader, part: CheckpointPart) -> Record:
    data = reader.ctx.codec.loads(*reader[part.key].content.changes)
    if not isinstance(data, bytes):
        raise EncryptionError(f"Object {part.key!r} needs the serializer that wrote it. Pass that as serde=.")
    try:
        return thread_record.from_json(data)
    except (AttributeError, TypeError, ValueError):
        raise damaged(part.key, "it holds no thread's record") from None
