"""Throwaway servers on loopback, for the benchmarks and the tests."""

import os
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from glob import glob

KEY_ID, SECRET = "loopback", "loopback-secret"
OFFLINE_ENV = {
    "AWS_ACCESS_KEY_ID": KEY_ID,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
}


def find(name):
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *glob("/usr/lib/postgresql/*/bin")]))


def _program(name, package):
    if (found := find(name)) is None:
        raise SystemExit(f"{name} is not on PATH. Install it: micromamba create -p DIR -c conda-forge {package}")
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def scratch():
    """Memory-backed where possible, so that disk noise stays out of the timings."""
    return tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None)


@contextmanager
def running(command, probe, **options):
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    with subprocess.Popen(command, **options) as process:
        try:
            for _ in range(900):
                try:
                    probe()
                    break
                except (OSError, subprocess.CalledProcessError):
                    if process.poll() is not None:
                        raise SystemExit(f"{command[0]} exited with {process.returncode}") from None
                    time.sleep(0.1)
            else:
                raise SystemExit(f"{command[0]} did not start")
            yield process
        finally:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()


def answers(url, certificate=None):
    context = ssl.create_default_context(cafile=certificate) if certificate else None
    return lambda: urllib.request.urlopen(url, timeout=5, context=context).close()


def minio_process(port, data, certificates=None):
    """MinIO on a given port and folder, so that it can be started again. `certificates` turns on HTTPS."""
    env = os.environ | {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = [_program("minio", "minio-server"), "server", "--quiet", "--address", f"127.0.0.1:{port}", data]
    health = f"{'https' if certificates else 'http'}://127.0.0.1:{port}/minio/health/cluster"
    if certificates:
        command += ["--certs-dir", certificates]
    return running(command, answers(health, certificates and f"{certificates}/public.crt"), env=env)


@contextmanager
def minio(certificates=None):
    port = free_port()
    with scratch() as data, minio_process(port, data, certificates):
        yield port


@contextmanager
def moto():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with running(command, answers(f"http://127.0.0.1:{port}/moto-api/")):
        yield port


@contextmanager
def postgres(*options):
    """User `postgres`, no password. The options go on the server's command line."""
    port = free_port()
    user = "nobody" if os.geteuid() == 0 else None
    initdb, server, ready = (_program(name, "postgresql") for name in ("initdb", "postgres", "pg_isready"))
    with scratch() as data:
        if user:
            shutil.chown(data, user)
        command = [initdb, "-U", "postgres", "-A", "trust", "-E", "UTF8", data]
        subprocess.run(command, check=True, capture_output=True, user=user, cwd=data)
        command = [server, "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", data, *options]
        probe = [ready, "-q", "-h", "127.0.0.1", "-p", str(port), "-U", "postgres"]
        with running(command, lambda: subprocess.run(probe, check=True), user=user, cwd=data):
            yield port
