"""The "Keys" part of the page."""

import base64
import hashlib
import re
from typing import NamedTuple

SEQ = "[0-9a-f]{22}"
# A segment that ends in "!" goes on in the next one.
THREAD = "(?:[^/]*!/)*[^/]*[^/!]"


class Object(NamedTuple):
    data: bytes
    listed_at: float


def under(objects, prefix):
    """The objects whose keys start with `prefix`, by the rest of their keys."""
    return {key.removeprefix(prefix): stored for key, stored in objects.items() if key.startswith(prefix)}


def matching(keys, pattern):
    """The match of each key that fits `pattern`, in key order. Other keys are ignored."""
    return [match for key in sorted(keys) if (match := re.fullmatch(pattern, key))]


def to_text(data):
    return data.decode("utf-8", "surrogatepass")


def to_bytes(text):
    return text.encode("utf-8", "surrogatepass")


def hash_of(text):
    return hashlib.sha256(to_bytes(text)).hexdigest()[:32]


def name_of(text):
    escaped = re.sub(rb"[^a-z0-9_-]", lambda match: b"!%02x" % match[0][0], to_bytes(text))
    return escaped.decode() or "!-"


def label_of(text):
    name = name_of(text)
    return name if len(name) <= 72 else "!!" + hash_of(text)


def folder_of(namespace):
    """Where the logs and packs of a store namespace are."""

    def escape(match):
        return (b"0" if match[0] < b"1" else b"z" if match[0] > b"y" else b"_") + match[0].hex().encode()

    uncut, path = [re.sub(rb"[^1-9a-y]", escape, to_bytes(label)).decode() for label in namespace], ""
    for label, segment in zip(namespace, uncut, strict=True):
        longer = path + (segment if len(segment) <= 72 else f"{segment[:39]}!{hash_of(label)}") + "/"
        if len(longer) > 640:
            return f"items/{path}!!!{hash_of('/'.join(uncut) + '/')}/!/"
        path = longer
    return f"items/{path}!/"


def from_name(name):
    if name == "!-":
        return ""
    return to_text(re.sub(rb"!(..)", lambda match: bytes([int(match[1], 16)]), name.encode()))


def thread_id_of(thread):
    if not thread.startswith("!!"):
        return from_name(thread)
    digits = thread[2:].replace("!/", "").upper()
    return to_text(base64.b32decode(digits + "=" * (-len(digits) % 8)))


def checkpoint_id_of(reversed_id):
    return to_text(bytes(255 - byte for byte in bytes.fromhex(reversed_id.removesuffix("z"))))


def value_hash(field, value):
    """The `{value}` of a list under recent/."""
    return hash_of(label_of(field))[:4] + hash_of(value)[:24]


def reverse_seq(seq):
    return "".join(f"{15 - int(digit, 16):x}" for digit in seq)
