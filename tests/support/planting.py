"""Planting objects that pass the checksum."""

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_tigris._format import deltas, keys
from langgraph_tigris._format.codec import Codec
from langgraph_tigris._format.records import Manifest

CODEC = Codec(JsonPlusSerializer())


def root_of(key):
    """Under an empty prefix."""
    return "/".join(key.split("/")[:2]) + "/" if key.startswith("threads/") else ""


def content_of(bucket, key):
    return deltas.decompress(CODEC.open(root_of(key), key, bucket.read(key).data)[0], 1 << 24)


def plant(bucket, key, payload):
    bucket.write(key, CODEC.seal(root_of(key), key, payload), False)


def manifests(world, thread_id):
    """Newest first."""
    return [key for key in world.keys(f"threads/{thread_id}/root/") if keys.MANIFEST in key]


def rewrite(bucket, key, change):
    """`change` is given the manifest, and gives the fields to replace."""
    manifest = CODEC.unpack(root_of(key), key, bucket.read(key).data, Manifest)[0]
    bucket.write(key, CODEC.pack(root_of(key), key, manifest._replace(**change(manifest)))[0], False)
