import itertools
import os
import queue
import termios
import threading

from draftgate.host import progress


def test_a_log_gets_plain_lines_with_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr(progress.time, "monotonic", itertools.count(step=10).__next__)
    assert list(progress.track(range(20), "job")) == list(range(20))
    lines = capsys.readouterr().err.split("\n")
    assert (lines[0], lines[8:]) == (
        "[job] 2 of 20, about 3 min left",
        ["[job] 18 of 20, about 20 s left", ""],
    )


def test_a_terminal_gets_a_bar(monkeypatch):
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    monkeypatch.setenv("DRAFTGATE_BAR_FD", str(terminal))
    assert list(progress.track("abc", "job")) == list("abc")
    shown = os.read(screen, 4096).decode()
    os.close(screen)
    os.close(terminal)
    assert shown.startswith("\r[job]   0%|")
    assert "\n" not in shown


def test_silent_work_says_that_it_goes_on_until_it_ends(monkeypatch):
    said = queue.SimpleQueue()
    monkeypatch.setattr(progress, "_SILENCE_S", 0.01)
    monkeypatch.setattr(progress, "say", lambda *line: said.put(line))
    before = threading.active_count()
    with progress.never_silent("job"):
        lines = [said.get(timeout=30) for _ in range(2)]
    assert all(label == "job" and line.startswith("is at work") for label, line in lines)
    assert threading.active_count() <= before
