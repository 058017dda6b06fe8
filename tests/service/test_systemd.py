"""The unit, its installer, and the service as systemd sees it."""

import os
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from tests.support import process_tree
from tests.support.processes import ROOT
from tests.support.waiting import wait_until


def install(root, venv=sys.prefix):
    argv = [ROOT / "scripts/install-service", "--root", root, "--venv", venv]
    return subprocess.run(argv, capture_output=True, text=True)


def test_installing_twice_keeps_the_settings(tmp_path):
    install(tmp_path).check_returncode()
    settings = tmp_path / "etc/openrdi/openrdi.env"
    assert stat.S_IMODE(settings.stat().st_mode) == 0o600
    settings.write_text("RDI_LOG_LEVEL=debug\n")
    files = sorted(tmp_path.rglob("*"))
    (tmp_path / "opt/openrdi/releases/older").mkdir()
    install(tmp_path).check_returncode()
    assert sorted(tmp_path.rglob("*")) == files
    assert settings.read_text() == "RDI_LOG_LEVEL=debug\n"

    assert "has no bin/redis-di" in install(tmp_path, tmp_path / "missing").stderr
    assert b"OpenRDI" in subprocess.check_output([tmp_path / "usr/local/bin/redis-di", "--version"])


def test_systemd_accepts_the_unit(tmp_path):
    install(tmp_path).check_returncode()
    unit = tmp_path / "etc/systemd/system/openrdi.service"
    unit.write_text(unit.read_text().replace("ExecStart=", f"ExecStart={tmp_path}"))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "openrdi" not in done.stderr  # an unknown setting is only a warning


@pytest.fixture
def systemd(tmp_path_factory):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(tmp_path_factory.mktemp("systemd") / "notify"))
        listener.settimeout(30)
        yield listener


def test_systemd_hears_of_the_start_the_life_and_the_stop(start_service, rdi_db, systemd):
    service = start_service(rdi_db, NOTIFY_SOCKET=systemd.getsockname(), WATCHDOG_USEC=1_000_000)
    assert [systemd.recv(100) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
    service.process.signal(signal.SIGTERM)
    while (message := systemd.recv(100)) == b"WATCHDOG=1":
        pass
    assert message == b"STOPPING=1"
    assert service.process.wait() == 0


def test_children_inherit_no_socket_or_login_and_end_before_the_service(
    start_service, rdi_db, pipeline, systemd
):
    service = start_service(rdi_db, NOTIFY_SOCKET=systemd.getsockname(), RDI_PASSWORD="hush", KEPT="yes")
    service.deploy(pipeline)
    processor = service.process.child("classic")
    names = {pair.partition("=")[0] for pair in process_tree.read(processor, "environ").split("\0")}
    assert names & {"KEPT", "NOTIFY_SOCKET", "RDI_REDIS_URL", "RDI_PASSWORD"} == {"KEPT"}
    assert service.process.stop() == 0
    assert process_tree.has_ended(processor)


def test_a_restart_after_a_kill_waits_for_the_old_private_database(start_service):
    service = start_service(None)
    url = (service.state_dir / "rdi-url").read_text()
    with redis.Redis.from_url(url, protocol=2) as client:
        client.set("kept", 1)
        old_server = client.info("server")["process_id"]
    os.kill(old_server, signal.SIGSTOP)  # a shutdown that takes its time
    with ThreadPoolExecutor() as background:
        try:
            service.process.kill()
            restart = background.submit(service.start)
            wait_until(lambda: "waiting for the last run's redis-server" in service.process.log, "the wait")
        finally:
            os.kill(old_server, signal.SIGCONT)
        restart.result()
    with redis.Redis.from_url(url, protocol=2) as client:
        assert client.get("kept") == b"1"
    assert service.process.stop() == 0
