from functools import partial

import pytest

from draftgate.errors import InputError
from draftgate.workloads.moments import read_timestamps
from draftgate.workloads.read import read_log, read_prompts


def offsets(tmp_path, text, *unit):
    (tmp_path / "times.csv").write_bytes(text.encode())
    times = sorted(read_timestamps(tmp_path / "times.csv", *unit))
    return [one - times[0] for one in times]


@pytest.mark.parametrize(
    "text",
    [
        "# seconds\n12.5\n\n10\n11\n",
        '\ufeffuser,Timestamp\r\n"a, b",0\r\nb,1\r\nc,2.5\r\n',
        "Arrivals on Monday\n\nuser;timestamp\na;0\nb;1,0\nc;2,5\n",
        "2025-01-01T00:00:00Z\n2025-01-01T01:00:01+01:00\n2025-01-01 00:00:02.5\n",
        "timestamp\n2025/04/03 09:00:00\nApr 3 2025 9:00:01 am\n3 Apr 2025 09:00:02.5\n",
        "timestamp\n03/04/2025 09:00:00\n03/04/2025 09:00:01\n03/04/2025 09:00:02.5\n",
        "timestamp\n1790000000\n1790000001\n1790000002.5\n",
        "timestamp\n1790000000000\n1790000001000\n1790000002500\n",
        "timestamp,input_length,output_length\n0,9,1\n1,9,1\n2.5,9,1\n",
        "room,timestamp\n#general,0\n#help,1\nlobby,2.5\n",
        "Timestamp (ms)\n0\n1000\n2500\n",
        "arrival_ms\n0\n1000\n2500\n",
        '{"timestamp": 0}\n{"timestamp": 1}\n{"timestamp": 2.5}\n',
        "".join(
            f'{{"timestamp": {at}, "input_length": 9, "output_length": 1}}\n'
            for at in (0, 1000, 2500)
        ),
    ],
)
def test_every_spelling_gives_the_same_arrivals(tmp_path, text):
    assert offsets(tmp_path, text) == pytest.approx([0, 1, 2.5])


def test_lengths_beside_seconds_since_1970_do_not_make_them_milliseconds(tmp_path):
    line = '{{"timestamp": 179000000{}, "input_length": 9, "output_length": 1}}\n'
    assert offsets(tmp_path, line.format(0) + line.format(2)) == [0, 2]


def test_a_unit_can_be_named(tmp_path):
    assert offsets(tmp_path, "0\n250\n", "ms") == [0, 0.25]
    assert offsets(tmp_path, "arrival_ms\n0\n250\n", "s") == [0, 250]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        (b"timestamp\n", "no timestamps"),
        (b"1\n\nsoon\n", "line 3: 'soon'"),
        (b"1\n#VALUE!\n", "line 2"),
        (b"23:59:59\n00:00:01\n", "line 1: .*no date"),
        (b"1\nnan\n", "line 2"),
        (b"1,2\n", "need a header"),
        (b"user,timestamp\na\n", "line 2"),
        (b"1\n2025-01-01\n", "mixes"),
        (b"03/04/2025 23:59:59\n04/04/2025 00:00:01\n", "line 2: .*day and the month"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(tmp_path, content, message):
    if content is not None:
        (tmp_path / "times").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_timestamps(tmp_path / "times")


def test_a_spreadsheets_day_numbers_are_not_taken_for_seconds(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("timestamp,prompt\n46335.375,Rye?\n46335.5,Oats?\n")
    for read in (read_timestamps, partial(read_log, sample=100)):
        with pytest.raises(InputError, match=r"46335\.375 may be seconds, or a spreadsheet's days"):
            read(path)
    assert read_timestamps(path, "s") == [46335.375, 46335.5]
    assert len(read_prompts(path)) == 2
