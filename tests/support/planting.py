"""Planting objects that pass the checksum."""

import base64
import json
from pathlib import Path

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_tigris._format import deltas, keys
from langgraph_tigris._format.codec import Codec
from langgraph_tigris._format.records import Manifest

CODEC = Codec(JsonPlusSerializer())
LEGACY = Path(__file__).parent.parent / "fixtures/legacy.json"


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


def plant_legacy(backend):
    """What langgraph-checkpoint-tigris 0.1.0 wrote for three threads."""
    for key, stored in json.loads(LEGACY.read_text()).items():
        body = {"Body": base64.b64decode(stored["body"])} if stored["body"] else {}
        backend.s3.put_object(Bucket=backend.name, Key=backend.prefix + key, Metadata=stored["metadata"], **body)
