"""What a sidebar needs of a thread's past, handed from each root checkpoint to the next inside its stored metadata.

So a summary reads one manifest, however long the thread is, and a prune takes none of it away.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from langgraph_tigris._checkpoints.building import NewCheckpoint
from langgraph_tigris._checkpoints.load import HEADLINE
from langgraph_tigris._format import messages, names
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.records import Manifest
from langgraph_tigris._io.context import RUN_ID, Context

CREATED, FIELDS, PREVIEW, LEASED = "created", "fields", "preview", "leased"
_PREVIEW_LENGTH = 120


def preview(message: Any) -> str:
    text = " ".join(messages.said(message).words[: 8 * _PREVIEW_LENGTH].split())
    text = text.encode(errors="replace").decode()
    return text if len(text) <= _PREVIEW_LENGTH else text[: _PREVIEW_LENGTH - 1] + "…"


def as_metadata(values: list[object]) -> object:
    """The values that a run gives an indexed field, in a form that any serializer stores."""
    plain = [each if type(each) in (str, int, float, bool) else names.indexed(each) for each in values]
    plain = list(dict.fromkeys(plain))
    return plain[0] if len(plain) == 1 else plain


def read(ctx: Context, manifest: Manifest) -> tuple[dict[str, Any], dict[str, Any]]:
    """The checkpoint's metadata with the thread's own value of each indexed field, and its headline."""
    metadata = ctx.codec.loads(*manifest.metadata)
    if not isinstance(metadata, dict):
        return {}, {}
    headline = metadata.pop(HEADLINE, {})
    guests = {tag.field for tag in map(Tag.parse, manifest.tags) if tag and tag.is_guest}
    if guests:
        metadata = {
            key: value for key, value in metadata.items() if Tag.of(str(key), "").as_guest().field not in guests
        }
    return metadata | headline.get(FIELDS, {}), headline


def make(
    ctx: Context, new: NewCheckpoint, parent: Manifest | None, tags: list[Tag], given: Mapping[str, object]
) -> dict[str, Any]:
    """`given` has the indexed fields that the run names, and `tags` says whether it is a guest."""
    earlier, inherited = read(ctx, parent) if parent else ({}, {})
    headline: dict[str, Any] = {}
    created = inherited.get(CREATED) if new.parent_id else new.checkpoint.get("ts")
    if isinstance(created, str):
        headline[CREATED] = created

    owned, guests = {tag.field for tag in tags}, {tag.field for tag in tags if tag.is_guest}
    fields = {}
    for field in dict.fromkeys([*ctx.index_fields, *inherited.get(FIELDS, ())]):
        tag = Tag.of(field, "")
        value = given.get(field) if tag.field in owned else earlier.get(field)
        if (
            field != RUN_ID
            and value is not None
            and (value != new.metadata.get(field) or tag.as_guest().field in guests)
        ):
            fields[field] = value
    if fields:
        headline[FIELDS] = fields

    # The channel may hold anything, and no checkpoint should fail for the sake of its preview.
    with suppress(Exception):
        last = messages.members(new.checkpoint["channel_values"].get(messages.CHANNEL))[-1:]
        if last and messages.said(last[0]).role != "other":
            headline[PREVIEW] = preview(last[0])
    return headline
