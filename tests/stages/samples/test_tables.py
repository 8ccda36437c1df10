import pytest

from modelmake.core.base.errors import StageError
from modelmake.stages.samples.columns import cell, text_columns
from modelmake.stages.samples.tables import read_table

TEXTS = ["a good, long film", 'it is "bad"; très bad', "what"]
CLEAN = 'id,text,label\n1,"a good, long film",pos\n2,"it is ""bad""; très bad",neg\n3,what,neg\n'
SEMICOLONS = 'id;text;label\n1;a good, long film;pos\n2;"it is ""bad""; très bad";neg\n3;what;neg\n'
TABS = 'text\tlabel\na good, long film\t1\nit is "bad"; très bad\t0\nwhat\t0\n'
LINES = '{"text": "a good, long film"}\n\n{"Text": "it is \\"bad\\"; très bad", "id": 2}\n{"text": "what"}'


@pytest.fixture
def texts(job, tmp_path):
    def read(name, content, **keys):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        rows = list(read_table(job, path, name))
        columns = text_columns(rows, keys, answers_questions=False)
        return [" | ".join(cell(row, column) for column in columns) for row in rows]

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CLEAN),
        ("EXCEL.CSV", CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("unicode.tsv", TABS.encode("utf-16")),
        ("west.csv", SEMICOLONS.encode("cp1252")),
        ("stated.csv", f"sep=;\n{SEMICOLONS}"),
        ("gaps.csv", "\n" + SEMICOLONS.replace("\n", "\n;;\n\n")),
        ("capitals.csv", CLEAN.replace("id,text,label", "ID, Text ,LABEL")),
        ("titled.csv", f"Reviews of 2026,,\n\n{CLEAN}"),
        ("joined.csv", "id,text,label\n" + CLEAN),
        ("tabs.csv", TABS),
        ("list.csv", "\n".join(["text", *TEXTS])),
        ("titled-list.csv", "\n".join(["Reviews of 2026", '""', "text", *TEXTS])),
        ("padded.csv", CLEAN.replace("what", "what\0")),
        (
            "dated.csv",
            CLEAN.replace("id,", "seen,").replace("\n1,", "\n1 Mar 2026,").replace("\n2,", "\n2-Apr-26,"),
        ),
        (
            "linked.csv",
            CLEAN.replace("id,", "page,")
            .replace("\n1,", "\nhttps://a.example/b,")
            .replace("\n2,", "\nhttp://c.example,"),
        ),
        ("plain.txt", "\r\n\r\n".join(TEXTS)),
        ("unicode.txt", TABS.encode("utf-16")),
        ("lines.jsonl", LINES.encode("utf-8-sig")),
        ("array.json", '[\n{"text": "a good, long film"},\n"it is \\"bad\\"; très bad", {"text": "what"}]'),
    ],
)
def test_a_table_gives_the_same_texts_however_it_was_saved(texts, name, content):
    assert texts(name, content) == texts(name, content, primary_key="text") == TEXTS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    "written", [["é"], ["5 €", "½ °C"], ["Das macht Spaß…", "„groß“", "schön"], ["ÀÉÎÕÜ ñ ÿ œ", "¿¡"]]
)
def test_short_texts_are_not_guessed_wrong(texts, encoding, written):
    content = "\r".join(["text", *written]).encode(encoding)
    assert texts("short.csv", content, primary_key="text") == written


@pytest.mark.parametrize(
    ("encoding", "bad"),
    [("utf-8", b"\xe9"), ("utf-8", b"\x81"), ("utf-8-sig", b"\xff"), ("utf-16", b"\0\xdc")],
)
def test_one_bad_byte_spoils_one_character(job, texts, encoding, bad):
    warnings = []
    job.warn = warnings.append
    content = "text\ntrès bien\nnaïve ? film\n映画が好き\n".encode(encoding)
    content = content.replace(b"?\0" if encoding == "utf-16" else b"?", bad)
    assert texts("a.csv", content, primary_key="text") == ["très bien", "naïve \ufffd film", "映画が好き"]
    assert warnings == ["a.csv has bytes that are not valid text, which are read as U+FFFD"]


def test_quotes_between_tabs_are_text_unless_they_wrap_a_cell(texts):
    content = 'text\tlabel\n"Oh," he said\t1\n"never closed\t0\n"two\nlines"\t1\n'
    assert texts("glue.tsv", content) == ['"Oh," he said', '"never closed', "two\nlines"]


def test_parquet(texts):
    import pyarrow
    from pyarrow import parquet

    sink = pyarrow.BufferOutputStream()
    parquet.write_table(pyarrow.table({"label": [1, 0, 0], "sentence": TEXTS}), sink)
    content = sink.getvalue().to_pybytes()
    assert texts("whole.parquet", content) == TEXTS
    with pytest.raises(StageError, match=r"cut\.parquet is no Parquet file, or is cut short"):
        texts("cut.parquet", content[:-9])


def test_a_pair_of_columns_is_never_guessed(texts):
    content = "premise,hypothesis\nit is,a film\n"
    assert texts("pairs.csv", content, primary_key="premise", secondary_key="Hypothesis") == [
        "it is | a film"
    ]
    with pytest.raises(
        StageError, match=r"several columns of text\.\nSet primary_key to one of: premise, hyp"
    ):
        texts("pairs.csv", content)


@pytest.mark.parametrize(
    ("name", "content", "keys", "message"),
    [
        ("a.csv", CLEAN, {"primary_key": "txet"}, 'a.csv has no column "txet". Did you mean "text"?'),
        ("a.csv", "x,y\n1,2\n", {}, "a.csv has no column that looks like text"),
        ("a.csv", CLEAN + "4,one, two,neg\n", {}, "a.csv, line 5 has 4 cells, and the header has 3"),
        ("a.csv", CLEAN + '4,"open,neg\n5,b,pos\n', {}, "a.csv, line 5 opens a quote that never closes"),
        ("a.csv", b"PK\3\4\0\0", {}, "a.csv is not a text file"),
        ("a.csv", CLEAN.encode("utf-16-le"), {}, "a.csv is not a text file"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', {}, "a.jsonl, line 2 is not JSON"),
        ("a.jsonl", "[1, 2]\n", {}, "a.jsonl, line 1 is no object"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(texts, name, content, keys, message):
    with pytest.raises(StageError) as raised:
        texts(name, content, **keys)
    assert message in str(raised.value)
