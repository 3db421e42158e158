"""What stands in for plain MinIO when TEST_SERVER is "https" or "garage". Each yields its endpoint."""

import secrets
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks import servers


@contextmanager
def https():
    with servers.scratch() as folder, pytest.MonkeyPatch.context() as patch:
        command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout private.key -out public.crt -subj /CN=loopback"
        subprocess.run([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True)
        patch.setenv("AWS_CA_BUNDLE", f"{folder}/public.crt")
        with servers.minio(folder) as port:
            yield f"https://127.0.0.1:{port}"


_GARAGE = """
metadata_dir = "{data}/meta"
data_dir = "{data}/data"
replication_factor = 1
rpc_bind_addr = "127.0.0.1:{rpc_port}"
rpc_public_addr = "127.0.0.1:{rpc_port}"
rpc_secret = "{rpc_secret}"

[s3_api]
s3_region = "us-east-1"
api_bind_addr = "127.0.0.1:{port}"
"""


@contextmanager
def garage():
    port = servers.free_port()
    # Garage takes keys of this form only.
    key_id, secret = "GK" + "0" * 24, "0" * 64
    with servers.scratch() as data, pytest.MonkeyPatch.context() as patch:
        config = Path(data, "garage.toml")
        config.write_text(
            _GARAGE.format(data=data, port=port, rpc_port=servers.free_port(), rpc_secret=secrets.token_hex(32))
        )
        program = ["garage", "--config", config]

        def ask(*words):
            return subprocess.run([*program, *words], check=True, capture_output=True, text=True).stdout

        with servers.running([*program, "server"], lambda: ask("status")):
            ask("layout", "assign", "--zone", "loopback", "--capacity", "1G", ask("node", "id", "--quiet")[:16])
            ask("layout", "apply", "--version", "1")
            ask("key", "import", "--yes", key_id, secret)
            ask("key", "allow", "--create-bucket", key_id)
            patch.setenv("AWS_ACCESS_KEY_ID", key_id)
            patch.setenv("AWS_SECRET_ACCESS_KEY", secret)
            yield f"http://127.0.0.1:{port}"
