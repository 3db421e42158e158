"""The manual's policy is enough, for a key that has nothing else."""

import json
import re
from pathlib import Path

import boto3
import pytest

from langgraph_tigris import ConfigurationError
from tests.support.backends import Backend, versioned
from tests.support.graphs import on, said, script, talk
from tests.support.shell import Shell


def limited(minio, monkeypatch, *sids):
    manual = (Path(__file__).parents[2] / "docs/production.md").read_text()
    policy = json.loads(re.search(r"```json\n(.*?)```", manual, re.S)[1].replace("my-bucket", minio.name))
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
    assert {each["check"] for each in findings if each["status"] != "ok"} - {"latency"} == {"forks", "deletes erase"}
    assert "unknown" not in {each["status"] for each in findings}


def test_the_first_statement_alone(minio, monkeypatch):
    backend = limited(minio, monkeypatch, "Everyday")
    everyday(backend)
    with pytest.raises(ConfigurationError, match="denied"):
        Backend("minio", f"s3://{minio.name}-other", **minio.options).saver().setup()
