import contextlib
import http.client
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from support.tracked import runs_of

from draftgate.errors import ConfigError, DraftgateError, EvidenceError
from draftgate.tracking import ui as module
from draftgate.tracking.ui import serve


def test_a_folder_without_results_is_refused_and_not_made(tmp_path):
    with pytest.raises(EvidenceError, match="no results"):
        serve(tmp_path / "results", 5000, include_private=False)
    assert not any(tmp_path.iterdir())


def test_a_busy_port_is_refused_by_its_number(results):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        with pytest.raises(ConfigError, match=f"port {port} is not free"):
            serve(results.root, port, include_private=False)


def test_a_program_that_takes_the_port_meanwhile_is_not_announced(results, monkeypatch, capsys):
    monkeypatch.setattr(module, "_check_port", lambda _: None)
    monkeypatch.setattr(module, "answers", lambda _: True)
    monkeypatch.setattr(module, "_open_browser", lambda _: None)
    with (
        socket.create_server(("127.0.0.1", 0)) as other,
        pytest.raises(DraftgateError, match="in use"),
    ):
        serve(results.root, other.getsockname()[1], include_private=False)
    assert "MLflow is at" not in capsys.readouterr().out


def unassigned_port():
    """Below those that the system hands out, so that no other test's server takes it."""
    for port in range(20000, 20100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    pytest.fail("no port is free")


def test_ui_serves_the_report_on_loopback_and_sigterm_leaves_no_child(results):
    port = unassigned_port()
    command = [sys.executable, "-m", "draftgate.cli", "ui", f"--port={port}"]
    environment = os.environ | {"BROWSER": "true"}
    with subprocess.Popen(
        command, cwd=results.root.parent, env=environment, stdout=subprocess.PIPE, text=True
    ) as ui:
        try:
            line = ui.stdout.readline()
            [study] = (run.info for run in runs_of(results.root, "tags.job = 'study'"))
            assert f"http://127.0.0.1:{port}/#/experiments/{study.experiment_id}/runs" in line
            assert "workflowType=machine_learning" in line
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request(
                "GET", f"/get-artifact?path=pages/report.html&run_uuid={study.run_id}"
            )
            page = connection.getresponse().read()
            connection.close()
            assert page == (results.folder("report") / "report.html").read_bytes()
            children = psutil.Process(ui.pid).children(recursive=True)
            sockets = [one for child in children for one in child.net_connections()]
            assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
        finally:
            ui.send_signal(signal.SIGTERM)
    assert ui.returncode == 0
    assert all(not child.is_running() or child.status() == "zombie" for child in children)
