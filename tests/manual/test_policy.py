"""The manual's policies are enough, for a key that has nothing else."""

import json
import re
from pathlib import Path

import boto3
import pytest

from langgraph_tigris import ConfigurationError
from tests.support.backends import Backend, versioned
from tests.support.graphs import on, said, script, talk
from tests.support.shell import Shell

MANUAL = (Path(__file__).parents[2] / "docs/permissions.md").read_text()
TIGRIS, S3, EVALS = re.findall(r"```json\n(.*?)```", MANUAL, re.S)


def limited(minio, monkeypatch, *sids, text=S3, **placeholders):
    for placeholder, value in {"my-bucket": minio.name, **placeholders}.items():
        text = text.replace(placeholder, value)
    policy = json.loads(text)
    policy["Statement"] = [each for each in policy["Statement"] if not sids or each["Sid"] in sids]
    sts = boto3.Session().client("sts", **minio.options)
    role = {"RoleArn": "arn:aws:iam::000000000000:role/any", "RoleSessionName": "test"}
    key = sts.assume_role(**role, Policy=json.dumps(policy))["Credentials"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", key["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", key["SessionToken"])
    return Backend("minio", minio.url, **minio.options)


def everyday(backend):
    saver, store = backend.saver(), backend.store()
    talk(saver, on("t", user_id="ann"), 2)
    store.put(("ann",), "k", {"v": 1})
    fork = saver.fork("exp", mode="copy")
    assert (said(fork, on("t")), fork.store().get(("ann",), "k").value) == (script(2), {"v": 1})
    saver.drop_fork("exp")
    store.delete(("ann",), "k")
    assert saver.prune(["t"], grace_seconds=0).checkpoints
    return saver


def test_the_whole_policy(minio, monkeypatch, capsys):
    backend = limited(versioned(minio), monkeypatch)
    saver = everyday(backend)
    report = saver.erase("ann")
    assert (report.threads, report.unreached, report.versions > 0) == (["t"], [], True)
    assert saver.sweep(grace_seconds=0, purge_versions=True).versions
    findings = Shell(backend, monkeypatch, capsys).json("doctor")["findings"]
    assert {each["check"] for each in findings if each["status"] != "ok"} - {"latency"} == {"deletes erase"}
    assert "unknown" not in {each["status"] for each in findings}


@pytest.mark.parametrize("text", [TIGRIS, EVALS], ids=["application", "evals"])
def test_tigris_is_given_only_actions_that_it_lists(text):
    listed = "GetObject PutObject DeleteObject ListBucket GetLifecycleConfiguration CreateBucket DeleteBucket"
    assert set(re.findall(r'"s3:(.*?)"', text)) <= {*listed.split(), "ListAllMyBuckets"}


@pytest.mark.parametrize("text", [TIGRIS, S3], ids=["tigris", "s3"])
def test_the_first_statement_alone(minio, monkeypatch, text):
    backend = limited(minio, monkeypatch, "Everyday", text=text)
    everyday(backend)
    with pytest.raises(ConfigurationError, match="denied"):
        Backend("minio", f"s3://{minio.name}-other", **minio.options).saver().setup()


def test_an_overlay_runs_with_a_key_that_may_only_read_its_source(minio, monkeypatch):
    talk(source := minio.saver(), on("t", user_id="ann"), 2)
    source.store().put(("ann",), "k", {"v": 1})
    prefix = source.fork("exp", mode="overlay")._connection.address.prefix
    saver = limited(minio, monkeypatch, text=EVALS, FORK_PREFIX=prefix.rstrip("/")).saver()
    fork = saver.open_fork("exp")
    with fork.lock("t"):
        talk(fork, on("t", user_id="ann"), 1, start=2)
    for number in range(10):
        fork.store().put(("ann",), "k", {"v": number})
    assert fork.prune(["t"], grace_seconds=0).objects
    assert (said(fork, on("t")), fork.store().get(("ann",), "k").value) == (script(3), {"v": 9})
    fork.delete_thread("t")
    assert (fork.get_tuple(on("t")), said(saver, on("t"))) == (None, script(2))
    with pytest.raises(ConfigurationError, match="denied"):
        saver.delete_thread("t")
