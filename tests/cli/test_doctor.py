"""The commands that check a set-up: doctor, smoke and env."""

import base64
import hashlib
import re

import pytest

from tests.support.backends import versioned
from tests.support.command import spawn
from tests.support.graphs import encrypted, on, put
from tests.support.planting import plant_legacy
from tests.support.relay import Relay


def findings(sh, code=0):
    return {each["check"]: each for each in sh.json("doctor", code=code)["findings"]}


def test_doctor_on_a_sound_bucket(sh, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_TIGRIS_ENCRYPTION_KEYS", "hunter2-hunter2-")
    statuses = {check: each["status"] for check, each in findings(sh).items() if check != "latency"}
    assert statuses.pop("forks") == "ok"
    assert set(statuses.values()) == {"ok"}
    assert {"PUT", "GET and HEAD", "COPY", "DELETE", "listing", "deletes erase", "lifecycle rules"} <= statuses.keys()
    shown = sh("doctor").out
    assert re.search(r"ENCRYPTION_KEYS +\*\*\*.*ms a turn", shown, re.DOTALL)
    assert "hunter2" not in shown
    assert "loopback-secret" not in shown
    assert sh.backend.keys() == []


def test_doctor_finds_what_would_hurt(minio, shell_on):
    sh, client = shell_on(versioned(minio)), minio.client()
    rules = [
        {"ID": name, "Status": "Enabled", "Filter": {"Prefix": prefix}, "Expiration": {"Days": 30}}
        for name, prefix in (("cuts", "app/"), ("elsewhere", "logs/"), ("harmless", "app/cache/"))
    ]
    client.meta.events.register("before-call.s3.PutBucketLifecycleConfiguration", add_md5)
    client.put_bucket_lifecycle_configuration(Bucket=minio.name, LifecycleConfiguration={"Rules": rules})
    plant_legacy(minio)
    found = findings(sh, code=3)
    assert found["lifecycle rules"]["detail"].startswith("The lifecycle rule 'cuts' of")
    assert found["deletes erase"]["status"] == "warn"
    assert "langgraph-tigris migrate" in found["earlier saver"]["detail"]


def add_md5(params, **_):
    """This MinIO wants the header that boto3 no longer sends."""
    params["headers"]["Content-MD5"] = base64.b64encode(hashlib.md5(params["body"]).digest()).decode()


def test_doctor_names_a_missing_permission_and_what_it_cannot_tell(minio, shell_on, monkeypatch):
    sh = shell_on(minio)

    def deny(request):
        return (request.command == "POST" or re.search(r"\?(lifecycle|versioning)", request.path)) and "403"

    with Relay(minio.options["endpoint_url"], deny) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        found = findings(sh, code=3)
    assert "s3:DeleteObject" in found["DELETE"]["detail"]
    assert found["lifecycle rules"]["status"] == found["deletes erase"]["status"] == "unknown"
    assert "hunter2" not in sh("doctor", "--url", "postgresql://me:hunter2@127.0.0.1:9/db", code=3).out


@pytest.mark.parametrize("flags", [[], ["--async"]])
def test_smoke_cleans_up(sh, flags):
    assert sh.json("smoke", *flags)["ok"]
    assert sh.backend.keys() == []


@pytest.mark.slow
def test_env_is_a_file_that_loads(tmp_path):
    printed = spawn("env").stdout
    assert "# LANGGRAPH_TIGRIS_URL=my-bucket\n" in printed
    (tmp_path / ".env").write_text(printed.replace("# LANGGRAPH_TIGRIS_URL=my-bucket", "LANGGRAPH_TIGRIS_URL=./state"))
    assert spawn("smoke", cwd=tmp_path).returncode == 0
    assert (tmp_path / "state").is_dir()


def test_snapshots_on_the_emulator(make_backend, shell_on):
    sh = shell_on(make_backend("emulator"))
    (taken,) = sh.json("snapshot", "before")
    put(sh.backend.saver(), on("later"))
    assert taken["version"] in sh("snapshot").out
    made = sh.json("fork", "exp", "--snapshot", "before")
    assert (made["kind"], sh.json("threads", "--url", made["url"])) == ("native", [])
    assert findings(sh)["forks"]["detail"] == "Native."


def test_doctor_fails_on_keys_that_do_not_open_what_is_stored(memory, shell_on, monkeypatch):
    put(memory.saver(serde=encrypted()), on("t"))
    sh = shell_on(memory)
    assert findings(sh)["a stored checkpoint"]["status"] == "warn"
    monkeypatch.setenv("LANGGRAPH_TIGRIS_ENCRYPTION_KEYS", "hunter2-hunter2-")
    assert findings(sh, code=3)["a stored checkpoint"]["status"] == "fail"
