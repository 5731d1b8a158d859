import csv
import io
import json
from collections import Counter

import pytest

import tarlake
from tests.cli.commands import run

TEXTS = ["=1+1", "+cmd", "-2", "@SUM(A1)", "\t=A1", " =A1", 'a,"b"\nc', "é", None]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    with tarlake.Writer(url := tmp_path_factory.mktemp("query"), shard_size="8KB") as writer:
        for number, text in enumerate(TEXTS):
            meta = {"label": number % 4 - 1, "text": text, "read_count": float("nan")}
            writer.write(f"k{number}", {"txt": ""}, meta=meta)
    return url


def rows(dataset, statement):
    return json.loads(run("query", dataset, statement, "--json").stdout)


def test_a_query_as_a_table_and_as_json(dataset):
    statement = "SELECT label, count(*) AS n FROM data GROUP BY label ORDER BY label;"
    expected = sorted(Counter(number % 4 - 1 for number in range(len(TEXTS))).items())
    assert rows(dataset, statement) == [{"label": label, "n": n} for label, n in expected]
    lines = [line.split() for line in run("query", dataset, statement).stdout.splitlines()]
    assert lines == [["label", "n"], *([str(label), str(n)] for label, n in expected)]
    assert rows(dataset, "SELECT text, read_count FROM data") == [
        {"text": t, "read_count": None} for t in TEXTS
    ]
    assert rows(dataset, "SELECT * FROM data WHERE text = 'read_csv(''x'') from ''y'''") == []
    nested = "WITH l AS (SELECT min(label) m FROM data) SELECT key FROM data WHERE label IN (SELECT m FROM l)"
    assert rows(dataset, nested) == [{"key": "k0"}, {"key": "k4"}, {"key": "k8"}]


def test_csv_keeps_a_spreadsheet_from_computing_text(dataset):
    shown = run("query", dataset, 'SELECT text AS "=head", label FROM data', "--csv").stdout
    header, *body = csv.reader(io.StringIO(shown))
    assert header == ["'=head", "label"]
    assert [row[0] for row in body] == [*(f"'{text}" for text in TEXTS[:6]), 'a,"b"\nc', "é", ""]
    assert body[0][1] == "-1"


def test_a_long_table_says_how_much_it_leaves_out(dataset):
    statement = "SELECT a.key FROM data a CROSS JOIN data b CROSS JOIN data c CROSS JOIN data d"
    assert f"and {9**4 - 1000:,} more rows" in run("query", dataset, statement).stdout


@pytest.mark.parametrize(
    "statement",
    ["SELECT lable FROM data", "SELECT * FROM other", "SELECT (", "", "SELECT * FROM read_csv('absent.csv')"],
)
def test_a_bad_query_is_told_the_columns(dataset, statement):
    assert "'key', 'label', 'text'" in run("query", dataset, statement, status=2).stderr


def test_a_query_can_join_a_file(dataset, tmp_path):
    (tmp_path / "scores.csv").write_text("key,score\nk2,7\n")
    statement = f"SELECT label, score FROM data JOIN read_csv('{tmp_path}/scores.csv') AS s USING (key)"
    assert rows(dataset, statement) == [{"label": 1, "score": 7}]
