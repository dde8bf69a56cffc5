"""Bytes become the text that was saved, from a file or a pipe, and a guess is never silent."""

import gzip
import io
import os
import subprocess
import sys
import threading
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from cutaway import CutawayError, CutawayWarning
from cutaway.io.reader import read_rows

CZECH = "Příliš drahé, děkuji"


@pytest.fixture(params=["file", "pipe"])
def texts_of(request, tmp_path):
    path = tmp_path / "a.txt"

    def send(content):
        with suppress(BrokenPipeError):
            path.write_bytes(content)

    def read(content, **options):
        if request.param == "pipe":
            os.mkfifo(path)
            threading.Thread(target=send, args=[content], daemon=True).start()
        else:
            send(content)
        return [row.text for row in read_rows(path, **options)]

    return read


@pytest.mark.parametrize(
    ("text", "encoding", "name"),
    [
        (CZECH, "cp1250", "Windows-1250"),
        ("Çok pahalı, teşekkür ederim", "cp1254", "Windows-1254"),
        ("너무 비싸요, 감사합니다", "euc_kr", "EUC-KR"),
        ("太貴了，謝謝", "big5", "Big5"),
        ("高すぎます", "shift_jis", "Shift-JIS"),
        ("Привет, мир", "cp1251", "Windows-1251"),
        ("Er sagte „groß“ und schön", "cp1252", "Windows-1252"),
        *(
            (text, "cp1252", "Windows-1252")
            for text in ("crème", "très bien", "mañana", "£5 each", "déjà vu")
        ),
        ("Un café crème", "mac_roman", "mac-roman"),
    ],
)
def test_a_legacy_encoding_is_found_and_named(texts_of, text, encoding, name):
    with pytest.warns(CutawayWarning, match=f"read as {name}"):
        assert texts_of(f"{text}\r\n".encode(encoding)) == [text]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_is_read_without_comment(texts_of, encoding):
    lines = ["First line", CZECH, "《上海》 🦙"] * 3000  # more than one block
    assert texts_of("\r\n".join(lines).encode(encoding)) == lines


@pytest.mark.parametrize("between", ["\n", " "])
def test_the_first_byte_beyond_ascii_may_come_late(texts_of, between):
    text = between.join(["Nothing but plain English. " * 20 + "Yes."] * 2000 + [CZECH] * 3)
    with pytest.warns(CutawayWarning, match="Windows-1250"):
        assert texts_of(text.encode("cp1250")) == text.split("\n")


@pytest.mark.parametrize("length", [2**16 - 1, 2**17 - 1, 2**18 - 1])
def test_a_character_may_straddle_two_blocks(texts_of, length):
    assert texts_of(f"{'a' * length}é".encode()) == [f"{'a' * length}é"]


def test_ascii_with_control_codes_is_text(texts_of):
    assert texts_of(b"\x1b]0;a\x07\n") == ["\x1b]0;a\x07"]


def test_a_named_encoding_is_used_without_comment(texts_of):
    assert texts_of("Größe\n".encode("cp850"), encoding="cp850") == ["Größe"]


def test_a_stray_byte_in_a_long_utf8_file_is_refused_with_its_place(texts_of):
    with pytest.raises(CutawayError, match="line 20,001: byte 0xe9 at character 4 is not valid in utf-8"):
        texts_of(f"{CZECH}\n".encode() * 20_000 + b"caf\xe9\n")


@pytest.mark.parametrize(
    ("good", "count"),
    [("Das Mädchen läuft über die Straße", 10), ("It’s good", 12), ("Привет", 1), ("谢谢", 1)],
)
def test_windows_1252_after_a_little_utf8_is_refused_with_its_line(texts_of, good, count):
    with pytest.raises(
        CutawayError, match=f"line {count + 1}: byte 0xe9 at character 4 is not valid in utf-8"
    ):
        texts_of(f"{good}\n".encode() * count + b"caf\xe9\n")


def workbook():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "text")
    return data.getvalue()


@pytest.mark.parametrize("content", [workbook(), gzip.compress(b"text\na\n", mtime=0)], ids=["xlsx", "gzip"])
def test_a_binary_file_is_refused(texts_of, content):
    with pytest.raises(CutawayError, match="is not text"):
        texts_of(content)


@pytest.mark.parametrize("text", ["One text, and no end", CZECH])
def test_a_pipe_of_plain_lines_gives_its_first_row_before_it_ends(text):
    reading, writing = os.pipe()
    os.write(writing, f"{text}\n".encode())
    closing = threading.Timer(20, os.write, [writing, b"Too late\n" * 100])  # so that a fault does not hang
    closing.start()
    row = next(read_rows(Path(f"/dev/fd/{reading}")))
    assert (row.text, closing.finished.is_set()) == (text, False)
    closing.cancel()
    os.close(reading)
    os.close(writing)


def test_standard_input_is_read_from_where_another_program_left_it(tmp_path):
    (tmp_path / "a.txt").write_text("A title\nGood\n")
    script = "from cutaway.io.reader import read_rows; print([row.text for row in read_rows(None)])"
    with (tmp_path / "a.txt").open("rb", buffering=0) as file:
        file.readline()
        assert subprocess.check_output([sys.executable, "-c", script], stdin=file) == b"['Good']\n"
