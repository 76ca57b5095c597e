from itertools import chain

import pytest

from warmrank.logs.flat import read_flat
from warmrank_core.errors import WarmrankError
from warmrank_core.settings import FileSettings

INCOME = FileSettings(label="income")


def rows(table):
    return list(chain.from_iterable(table.rows))


def test_rows_are_typed_and_missing_values_absent(write):
    content = "age, work, tags, promo, Income,\n39, State-gov, a|b, True, <=50K,\n?, ?, , false, >50K,\n"
    table = read_flat(write(content), INCOME)
    categories = dict.fromkeys(("work", "promo", "income"), "category")
    assert table.types == {"age": "number", "tags": "list", **categories}
    assert rows(table) == [
        {"age": 39, "work": "State-gov", "tags": ["a", "b"], "promo": "true", "income": "<=50K"},
        {"promo": "false", "income": ">50K"},
    ]


def test_a_test_file_is_read_as_its_training_file_was(write):
    like = {"area": "category", "tags": "list", "income": "number"}
    assert rows(read_flat(write("AREA,tags\n10115,a\n"), INCOME, like)) == [{"area": "10115", "tags": ["a"]}]


@pytest.mark.parametrize(
    ("content", "like", "cause"),
    [
        ("age,income\n1,0\n2\n3,1\n", None, "line 3: the row has 1 cells"),
        ("age,income\n1,0\n2,\n", None, "line 3: the label income is missing"),
        ("age,income\n1,0\nold,1\n", {"age": "number"}, 'line 3: age: "old" is not a number'),
        ("age,pay\n1,0\n", None, 'no column "income"'),
        ("years,income\n1,0\n", {"age": "number"}, 'no column "age"'),
        ("age,income\n", None, "no rows"),
    ],
)
def test_a_fault_names_its_line_or_column(write, content, like, cause):
    with pytest.raises(WarmrankError, match=cause):
        rows(read_flat(write(content), INCOME, like))


def test_adult_has_six_number_columns(shared_data, write):
    header = ",".join(f"c{n}" for n in range(14)) + ",income\n"
    table = read_flat(write(header + (shared_data / "adult" / "adult.data").read_text()), INCOME)
    numbers = [name for name, column_type in table.types.items() if column_type == "number"]
    assert numbers == ["c0", "c2", "c4", "c10", "c11", "c12"]
    assert len(rows(table)) == 32_561
