"""A file as people really save it reads like a clean one, or is refused with its line and cause."""

import csv
import io
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cutaway import CutawayError, CutawayWarning
from cutaway.io.reader import read_rows

TEXTS = ["Café, “crème”; fine", 'She said "no"', "Größe 5 – ok"]
CLEAN = 'id,text\n1,"Café, “crème”; fine"\n2,"She said ""no"""\n3,Größe 5 – ok\n'


def table(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


def rows_of(folder, name, content, *columns, **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_rows(folder / name, *columns, **options))


NUMBERED = [["id", "text"], *enumerate(TEXTS)]
SAVED = {
    "clean.csv": CLEAN,
    "mark.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "utf16-no-mark.csv": CLEAN.encode("utf-16-be"),
    "crlf.CSV": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": table(NUMBERED, delimiter=";"),
    "declared.csv": "sep=;\n" + table(NUMBERED, delimiter=";"),
    "tabs.csv": table(NUMBERED, delimiter="\t"),
    "all-quoted.csv": table(NUMBERED, quoting=csv.QUOTE_ALL),
    "empty-rows.csv": "\n,\n" + CLEAN.replace("\n2", "\n\n , \n2") + ",\n\n",
    "title.csv": "Reviews, March\nText\n\n" + CLEAN,
    "two-headers.csv": "Key,Content of the review\n" + CLEAN,
    "header-case.csv": CLEAN.replace("id,text", "ID, Text "),
    "spare-columns.csv": CLEAN.replace("\n", ",,\n"),
    "joined.csv": CLEAN.replace("\n3", "\n\ufeffid,text\n3"),
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "array.json": json.dumps([{"id": 1, "text": text} for text in TEXTS], indent=2),
    "one-column.csv": "Text\n" + "\n".join(TEXTS),
    "excel.tsv": table(NUMBERED, delimiter="\t").encode("utf-16"),
    "unquoted.tsv": "sentence\tlabel\n" + "".join(f"{text}\t1\n" for text in TEXTS),
    "lines.txt": "\ufeff" + " \r\n\r\n".join(TEXTS),
    "objects.jsonl": '{"Text": "Caf\\u00e9, “crème”; fine"}\n\n'
    '{"id": 2, "text": "She said \\"no\\""}\r\n"Größe 5 – ok"',
}


@pytest.mark.parametrize("name", SAVED)
def test_it_reads_like_the_clean_file(tmp_path, name):
    assert [row.text for row in rows_of(tmp_path, name, SAVED[name])] == TEXTS


def test_windows_1252_is_read_with_a_warning_and_other_encodings_must_be_named(tmp_path):
    with pytest.warns(CutawayWarning, match="read as Windows-1252"):
        assert [row.text for row in rows_of(tmp_path, "a.csv", CLEAN.encode("cp1252"))] == TEXTS
    for text, encoding in [
        ("Привет, мир", "cp1251"),
        ("こんにちは世界", "shift_jis"),
        ("Un café crème", "mac_roman"),
    ]:
        with pytest.raises(CutawayError, match="--encoding"):
            rows_of(tmp_path, "a.txt", text.encode(encoding))
        assert rows_of(tmp_path, "a.txt", text.encode(encoding), encoding=encoding)[0].text == text


def test_a_header_that_is_read_as_a_row_is_pointed_out(tmp_path):
    with pytest.warns(CutawayWarning, match=r"1 row with the look of a header \(line 1\)"):
        assert len(rows_of(tmp_path, "a.csv", "id,body\n1,x\n2,y\n", "2")) == 3


def test_rows_keep_their_lines_their_cells_and_their_empty_texts(tmp_path):
    rows = rows_of(tmp_path, "a.csv", 'Title\nq,Long_Answer\n"two\r\nlines",a\n\n,b\n', "Q", "long answer")
    assert [(row.line, row.text, row.pair) for row in rows] == [(3, "two\nlines", "a"), (6, "", "b")]
    assert rows[1].cells == [("q", ""), ("Long_Answer", "b")]


@pytest.mark.parametrize(
    ("footer", "doubt"),
    [("Total,3", "the look of a total"), ("Exported today", "fewer cells"), ("Hello, world,", "more cells")],
)
def test_a_footer_is_pointed_out(tmp_path, footer, doubt):
    with pytest.warns(CutawayWarning, match=rf"{doubt}.*line 3"):
        assert len(rows_of(tmp_path, "a.csv", f"text,n\nfine,3\n{footer}\n")) == 2


def test_a_number_picks_a_column_of_a_file_with_no_header(tmp_path):
    rows = rows_of(tmp_path, "a.csv", "One.,Two.,2\nThree.,Four.,1\n", "1", "2")
    assert [(row.text, row.pair) for row in rows] == [("One.", "Two."), ("Three.", "Four.")]


def test_a_stray_quote_in_a_tsv_swallows_no_rows(tmp_path):
    rows = rows_of(tmp_path, "a.tsv", 'text\tn\n"Well, he began\t1\nand went on\t2\n"to" the end\t3\n')
    assert [row.text for row in rows] == ['"Well, he began', "and went on", '"to" the end']


@pytest.mark.parametrize(
    ("name", "content", "column", "message"),
    [
        ("a.csv", "id,body\n1,x\n", None, "no column that is clearly the text. Line 1 has: 'id', 'body'"),
        (
            "a.csv",
            "id,type,body\n1,post,x\n2,comment,y\n3,post,z",
            None,
            "no column that is clearly the text",
        ),
        ("a.csv", "id,body\n1,x\n", "bdoy", "Did you mean body"),
        ("a.csv", "text,text\nx,y\n", None, "line 1: 2 columns are called"),
        ("a.csv", "text,n\nfine,1\nwell, no,2\n", None, "line 3: the row has 3 cells where 2"),
        ("a.csv", "n,text\n1,fine\n2\n", None, "line 3: the row has 1 cells"),
        ("a.csv", 'text,n\n"open,1\nnext,2\n', None, "line 2: a quote is not closed"),
        ("a.txt", "café\n".encode() + b"caf\xe9\n", None, "line 2: byte 0xe9 at character 4"),
        ("a.csv", b"PK\x03\x04....", None, "a spreadsheet"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', None, "line 2: it is not valid JSON"),
        ("a.jsonl", '{"id": 1}\n{"id": 2, "text": "a"}', None, "line 1: no key is clearly the text"),
        (
            "a.jsonl",
            '{"id": "x"}\n{"id": "y", "text": "a"}',
            None,
            "line 2: the text seems to be 'text' here",
        ),
        ("a.json", '[\n"a",\n"b"', None, "line 3: it is not valid JSON"),
        ("a.jsonl", '{"text": ["a"]}\n', None, "line 1: text is .* not text"),
        ("a.jsonl", "{}\n", None, "line 1: the object is empty"),
        ("a.jsonl", '{"a": "x", "b": "y"}\n', None, "line 1: no key is clearly the text among a, b"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_place_and_cause(tmp_path, name, content, column, message):
    with pytest.raises(CutawayError, match=f"{name}.*{message}"):
        rows_of(tmp_path, name, content, column)


@given(
    texts=st.lists(st.text('ab ,;|\t"\né=').map(str.strip), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_table_that_a_csv_writer_makes_is_read_back(tmp_path, texts, separator, encoding):
    content = table([["n", "text"], *enumerate(texts)], delimiter=separator).encode(encoding)
    assert [row.text for row in rows_of(tmp_path, "a.csv", content)] == texts


def test_a_large_table_is_read_in_bounded_memory(tmp_path):
    (tmp_path / "a.csv").write_text("text,n\n" + f"{'x' * 400},1\n" * 10_000)
    tracemalloc.start()
    count = sum(1 for _ in read_rows(tmp_path / "a.csv"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 1_000_000) == (10_000, True)


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.csv", "Type,Review\nphoto,nice\ntext,bad\nphoto,ok", ["nice", "bad", "ok"]),
        ("a.tsv", 'id\ttext\n1\t"open\n2\tmiddle\n3\tends 5"\n', ['"open', "middle", 'ends 5"']),
        ("a.tsv", 'id\ttext\n1\t"two\nlines"\n2\tone\n', ["two\nlines", "one"]),
    ],
)
def test_data_that_looks_like_structure_is_still_data(tmp_path, name, content, texts):
    assert [row.text for row in rows_of(tmp_path, name, content)] == texts


@pytest.mark.parametrize("text", ["Er sagte „groß“ und schön", "NESCAFÉ® café", "«CAFÉ» naïve 20m²x"])
def test_windows_1252_is_known_even_where_two_of_its_bytes_would_pass_for_utf8(tmp_path, text):
    with pytest.warns(CutawayWarning, match="Windows-1252"):
        assert rows_of(tmp_path, "a.txt", text.encode("cp1252"))[0].text == text


def test_json_rows_all_have_every_key(tmp_path):
    rows = rows_of(tmp_path, "a.jsonl", '{"text": "a"}\n{"n": [1], "text": "b"}')
    assert [row.cells for row in rows] == [[("text", "a"), ("n", "")], [("text", "b"), ("n", "[1]")]]
