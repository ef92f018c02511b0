import io
import itertools

from draftgate.host import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_log_gets_plain_lines_with_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr(progress.time, "monotonic", itertools.count(step=10).__next__)
    assert list(progress.track(range(20), "job")) == list(range(20))
    lines = capsys.readouterr().err.split("\n")
    assert (lines[0], lines[8:]) == (
        "[job] 2 of 20, about 3 min left",
        ["[job] 18 of 20, about 20 s left", ""],
    )


def test_a_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    assert list(progress.track("abc", "job")) == list("abc")
    assert terminal.getvalue().startswith("\r[job]   0%|")
    assert "\n" not in terminal.getvalue()
