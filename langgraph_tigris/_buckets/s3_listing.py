"""Reads the XML of a listing. A tree of its elements would take longer to build than the request takes to send."""

import re
from datetime import datetime
from html import unescape
from typing import Any
from urllib.parse import unquote_to_bytes

from langgraph_tigris._io.requests import ObjectMeta, Page

# Text in XML never holds a "<". Servers differ in the order of the fields, in what they add, and in how they write
# the quotes around an ETag.
_ENTRY = re.compile(
    r"""<Contents>\s*(?:<(?:
        Key>([^<]*)</Key>
        | Size>([^<]*)</Size>
        | ETag>(?:"|&[^;<]*;)?([^<&"]*)
        | LastModified>([^<]*)</LastModified>
        | (?!/Contents>)
    )[^<]*+)*</Contents>""",
    re.VERBOSE,
)


def page(body: bytes, now: float) -> Page:
    """Raises on anything but a whole listing, since an empty one would read as a thread that does not exist."""
    xml = body.decode()
    entries = _ENTRY.findall(xml)
    truncated, token = _field(xml, "IsTruncated"), _field(xml, "NextContinuationToken")
    whole = "</ListBucketResult>" in xml[-100:] and len(entries) == xml.count("<Contents")
    keys = [unescape(entry[0]) for entry in entries]
    if not (whole and all(keys) and (truncated == "false" or (truncated == "true" and token))):
        raise ValueError("not a listing")
    if keys and _field(xml, "EncodingType") == "url":
        keys = _unquoted(keys)
    objects = [
        ObjectMeta(key, int(size), etag, datetime.fromisoformat(modified).timestamp())
        for key, (_, size, etag, modified) in zip(keys, entries, strict=True)
    ]
    return Page(objects, token if truncated == "true" else None, now)


def parsed_page(response: dict[str, Any], now: float) -> Page:
    """The same from botocore's response. Raises KeyError if that is not a listing."""
    objects = [
        ObjectMeta(each["Key"], each["Size"], each.get("ETag", "").strip('"'), each["LastModified"].timestamp())
        for each in response.get("Contents", ())
    ]
    token = response["NextContinuationToken"] if response["IsTruncated"] else None
    if token == "":
        raise ValueError("not a listing")
    return Page(objects, token, now)


def _field(xml: str, name: str) -> str:
    found = re.search(f"<{name}>([^<]*)", xml)
    return unescape(found[1]) if found else ""


def _unquoted(keys: list[str]) -> list[str]:
    """One call for all is five times as fast as one for each. UTF-8 never holds the byte that parts them."""
    joined = b"\xff".join(map(str.encode, keys)).replace(b"+", b" ")
    return [key.decode(errors="replace") for key in unquote_to_bytes(joined).split(b"\xff")]
