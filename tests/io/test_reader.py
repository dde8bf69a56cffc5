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


def test_a_column_is_not_picked_by_number_under_a_header(tmp_path):
    for content in ("id,body\n1,x\n2,y\n", "name,review\nAda,Very good\n"):
        with pytest.raises(CutawayError, match="line 1: it looks like a header"):
            rows_of(tmp_path, "a.csv", content, "2")


def test_rows_keep_their_lines_their_cells_and_their_empty_texts(tmp_path):
    rows = rows_of(tmp_path, "a.csv", 'Title\nq,Long_Answer\n"two\r\nlines",a\n\n,b\n', "Q", "long answer")
    assert [(row.line, row.text, row.pair) for row in rows] == [(3, "two\nlines", "a"), (6, "", "b")]
    assert rows[1].cells == [("q", ""), ("Long_Answer", "b")]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("text,n\nfine,3\nTotal,3\n", ["fine", ""]),
        ("id,text,n\n1,fine,3\nSubtotal,1,$3\n2,good,4\n", ["fine", "", "good"]),
        ("text,n\ntotal,3\nfine,3\n", ["total", "fine"]),
        ("brand,text\nShell,fine\nTotal,good petrol\n", ["fine", "good petrol"]),
    ],
)
def test_a_row_of_sums_keeps_its_place_but_has_no_text(tmp_path, content, texts):
    assert [row.text for row in rows_of(tmp_path, "a.csv", content)] == texts


def test_a_row_may_leave_out_its_last_cells(tmp_path):
    with pytest.warns(CutawayWarning, match=r"1 row with fewer cells than the header \(line 3\)"):
        rows = rows_of(tmp_path, "a.csv", "id,text,note\n1,fine,late\n2,good\n")
    assert rows[1].cells == [("id", "2"), ("text", "good"), ("note", "")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,message,comment\n1,x,y\n"),
        ("a.csv", "Report\n\nid;Comment;Message\n1;y;x\n"),
        ("a.jsonl", '{"id": 1, "message": "x", "comment": "y"}'),
    ],
)
def test_two_candidates_for_the_text_are_refused_by_name(tmp_path, name, content):
    with pytest.raises(CutawayError, match=r"(?i)could be any of(?=.*'message')(?=.*'comment')"):
        rows_of(tmp_path, name, content)
    assert [row.text for row in rows_of(tmp_path, name, content, "message")] == ["x"]
    assert [(row.text, row.pair) for row in rows_of(tmp_path, name, content, None, "comment")] == [("x", "y")]


@pytest.mark.parametrize(
    "content",
    [
        table(NUMBERED, delimiter="\t").encode("utf-16"),  # Excel's "Unicode Text"
        table(NUMBERED, delimiter="\t"),
        CLEAN,
        SAVED["declared.csv"],
        SAVED["array.json"],
        "// exported today\n" + SAVED["objects.jsonl"],
    ],
)
def test_a_table_is_read_as_one_whatever_its_name(tmp_path, content):
    assert [row.text for row in rows_of(tmp_path, "a.txt", content)] == TEXTS


@pytest.mark.parametrize(
    "content",
    [
        "id\tbody\n1\tGood, very good\n2\tBad\n",
        "1\tGood\n2\tBad\n",
        '1,"Good, very good"\n2,Bad\n',
        "Reviews in March\n\nid,text\n1,Good\n2,Bad\n",
        "id, text\n1, Good\n",
        "review\nGood\nBad\n",
        "id, opinion\n1, Good\n2, Bad\n",
        "Full name,What they said\n" + "Ann Lee,Very good\n" * 4,
        "Good day.\tGuten Tag.\nThank you.\tDanke sehr.\n",
    ],
)
def test_lines_that_resemble_a_table_are_refused_unless_they_are_said_to_be_lines(tmp_path, content):
    with pytest.raises(CutawayError, match=r"may be a table.*`column`.*`lines=True`"):
        rows_of(tmp_path, "a.txt", content)
    lines = [line for line in content.splitlines() if line]
    assert [row.text for row in rows_of(tmp_path, "a.txt", content, lines=True)] == lines


@pytest.mark.parametrize(
    "lines",
    [
        ["Good, very good", "Bad, very bad", "Well, so-so"],
        ["About 1,000 came", "Then 2,000 left"],
        ["\tAn indented line", "\tAnd another\t"],
        ["[MASK] is the capital.", "{name} is here; it rains"],
        ['"Stop," she said', '"No," he said'],
        ["Fine", "Please like, comment, subscribe", "Bad", "Worse"],
        ["text"],
        ["It costs 3,50 euros", "It cost 4,20 euros"],
        ["def add(a,b):", "def times(a,b):"],
        ["太贵了,谢谢", "很好,不错"],
        ["great ;)", "nice ;-)"],
        ["<|endoftext|>Hello", "<|endoftext|>Bye"],
        ["Review, please, this text", "Well, fine, thanks"],
        ["It was good.\tReally."],
        ["1.\tThe first point", "2.\tThe second"],
        ["Ann:\tHello there.", "Bob:\tHow are you?"],
    ],
)
def test_prose_is_not_taken_for_a_table(tmp_path, lines):
    assert [row.text for row in rows_of(tmp_path, "a.txt", "\n".join(lines))] == [*map(str.strip, lines)]


def test_lines_that_only_open_as_json_does_can_be_read_as_the_refusal_says(tmp_path):
    with pytest.raises(CutawayError, match=r"not valid JSON.*`lines=True`"):
        rows_of(tmp_path, "a.txt", '{"age":')
    assert rows_of(tmp_path, "a.txt", '{"age":', lines=True)[0].text == '{"age":'


@pytest.mark.parametrize(
    "content", ["id,text,stars\n1,Good,5\n2,4\n", "id,name,text,label\n1,Ann,Very good,yes\n2,Very bad,no\n"]
)
def test_a_short_row_whose_text_is_another_columns_cell_is_refused(tmp_path, content):
    with pytest.raises(CutawayError, match=r"line 3: .* under 'text' seems to be another column's"):
        rows_of(tmp_path, "a.csv", content)


@pytest.mark.parametrize("rival", ["reviewText", "Comments"])
def test_a_rival_for_the_text_is_seen_however_it_is_spelt(tmp_path, rival):
    with pytest.raises(CutawayError, match=f"'message', '{rival}'"):
        rows_of(tmp_path, "a.csv", f"message,{rival}\nx,y\n")


def test_a_count_or_a_flag_is_no_rival_for_the_text(tmp_path):
    assert rows_of(tmp_path, "a.csv", "review,has_comment,num_comments\nx,yes,2\n")[0].text == "x"


def test_a_json_string_of_spaces_is_blank(tmp_path):
    rows = rows_of(tmp_path, "a.jsonl", '{"text": " \\t"}\n{"text": NaN}\n{"text": " a "}')
    assert [row.blank for row in rows] == [True, True, False]
    assert rows[2].text == " a "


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
        ("a.csv", "text,n\nfine,3\nHello, world,\n", None, "line 3: the row has 3 cells where 2"),
        ("a.tsv", "id\ttext\tlabel\n1\tfine\ty\n2\tit was\nnot good\tn\n", None, "line 4: .* continues"),
        ("a.csv", "id,body,comment\n1,x,y\n", None, "could be any of the columns 'body', 'comment'"),
        ("a.csv", "a,b\n1,post\n2,post\n3,review\n4,post\n", "review", "has no column 'review'"),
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


def test_json_rows_all_have_every_key(tmp_path):
    rows = rows_of(tmp_path, "a.jsonl", '{"text": "a"}\n{"n": [1], "text": "b"}')
    assert [row.cells for row in rows] == [[("text", "a"), ("n", "")], [("text", "b"), ("n", "[1]")]]
