import polars as pl
import pytest

import tarlake

CONDITIONS = {
    "day >= '2021-10-02'": 2,
    "'2021-10-02' > day": 1,
    "day BETWEEN '2021-10-02' AND '2021-10-02'": 1,
    "day IN ('2021-10-01', '2021-10-11')": 2,
    "day LIKE '2021-10%'": 3,
}


def dated(url, separator):
    with tarlake.Writer(url) as writer:
        for day in ("01", "02", "11"):
            writer.write(day, {"txt": day}, {"day": separator.join(["2021", "10", day]), "name": "2021/1/1"})
        writer.write("undated", {"txt": ""}, {"name": "other"})
    return tarlake.open(url)


@pytest.mark.parametrize(("stored", "other"), ["-.", ".-", "-/"])
def test_a_date_is_compared_in_the_spelling_of_its_column_or_refused(tmp_path, stored, other):
    data = dated(tmp_path, stored)
    for condition, count in CONDITIONS.items():
        assert len(data.where(condition.replace("-", stored))) == count
        with pytest.raises(tarlake.InputError, match=f"such as '2021{stored}10{stored}01'"):
            data.where(condition.replace("-", other))


@pytest.mark.parametrize("typed", ["2021-10-2", "02-10-2021", "10/2/21", "20211002"])
def test_other_orders_and_missing_zeros_are_refused(tmp_path, typed):
    with pytest.raises(tarlake.InputError, match="Spell it in the same way"):
        dated(tmp_path, "-").where(pl.col("day") >= typed)


def test_other_columns_and_parsed_dates_may_be_spelled_in_any_way(tmp_path):
    data = dated(tmp_path, ".")
    assert len(data.where("day >= '2021.10.02' AND name = '2021/1/1'")) == 2
    assert len(data.where(pl.col("day").str.replace_all(r"\.", "-") >= "2021-10-02")) == 2
