import csv
import io
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import clinic_table, make
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.datasets import load_wine

import fedgym
from fedgym import Schema
from fedgym.agents import Federation
from fedgym.cli import main
from fedgym.core.observations import Encoder
from fedgym.data.logs.steps import rounds_of

TABLE = clinic_table().assign(seen=pd.date_range("2025-01-01", periods=120))
SCHEMA = Schema.from_table(TABLE, "outcome", site="site")
WINES = load_wine(as_frame=True).frame
STORED = Path(__file__).parent / "data/618ae20"


@given(st.lists(st.sampled_from([40, 80]), min_size=1, unique=True))
def test_merged_summaries_encode_as_the_joined_table_does(cuts):
    parts = [TABLE.iloc[rows] for rows in np.split(np.arange(120), sorted(cuts))]
    parts[-1] = parts[-1][parts[-1].columns[::-1]].rename(columns=str.upper)
    merged = Schema.merge(Schema.from_table(part, "outcome", site="site") for part in parts)
    assert merged.labels == SCHEMA.labels
    assert merged.encode(TABLE) == pytest.approx(SCHEMA.encode(TABLE), abs=1e-5)


def test_what_cannot_be_merged_is_named():
    others = {"'dose' is not in every": TABLE.drop(columns="dose")}
    others["a category and a number"] = TABLE.assign(dose="high")
    for cause, table in others.items():
        with pytest.raises(ValueError, match=cause):
            Schema.merge([SCHEMA, Schema.from_table(table, "outcome", site="site")])
    empty = Schema.from_table(TABLE.assign(diet=None), "outcome", site="site")
    assert Schema.merge([empty, SCHEMA]).n_features == SCHEMA.n_features


def test_a_file_holds_it_whole_and_no_cell(tmp_path):
    SCHEMA.save(path := tmp_path / "schema.json")
    assert Schema.load(path) == SCHEMA
    assert not any(f"{dose}," in path.read_text("utf-8") for dose in TABLE["dose"] if dose % 1)
    path.write_text(SCHEMA.to_json().replace('"version": 2', '"version": 9'), "utf-8")
    with pytest.raises(ValueError, match="version 9"):
        Schema.load(path)


def test_a_row_is_the_same_in_every_form():
    expected = SCHEMA.encode(TABLE)
    texts = list(csv.DictReader(io.StringIO(TABLE.to_csv())))
    for rows in (TABLE.to_dict("list"), TABLE.to_dict("records"), texts):
        np.testing.assert_array_equal(SCHEMA.encode(rows), expected)
    for row in (TABLE.iloc[7], TABLE.iloc[7].to_dict(), texts[7]):
        np.testing.assert_array_equal(SCHEMA.encode(row), expected[7])


def test_a_lone_cell_is_read_as_its_table_spelt_it():
    table = pd.DataFrame(
        {"x": ["1,5", "2.000,5"], "day": ["13/01/2024", "01/03/2024"], "y": [0, 1]}
    )
    schema = Schema.from_table(table, "y")
    plain = schema.encode({"x": 1234, "day": "2024-02-01"})
    assert schema.encode({"x": "1.234", "day": "01/02/2024"}) == pytest.approx(plain)


def test_a_missing_column_is_an_error_and_an_empty_or_unseen_cell_is_not():
    row = TABLE.iloc[0].to_dict()
    for nothing in (None, np.nan, "", pd.NA):
        assert not SCHEMA.encode(dict.fromkeys(row, nothing) | {"diet": "new"}).any()
    with pytest.raises(ValueError, match=r"column 'dose'.*'many'"):
        SCHEMA.encode(row | {"dose": "many"})
    numbers = TABLE[["dose"]].assign(**{str(k): 60.0 for k in range(SCHEMA.n_features - 1)})
    with pytest.raises(ValueError, match="lack the columns"):
        Federation(SCHEMA).predict(numbers)
    del row["dose"]
    with pytest.raises(ValueError, match=r"lack the columns \['dose'\]"):
        Federation(SCHEMA).act(row)


@pytest.fixture(scope="module")
def trained():
    env = make("DatasetBandit", data=WINES, label="target")
    fedgym.run(team := Federation(env, seed=0), env, episodes=600, seed=0)
    return team


def test_a_model_takes_the_raw_rows_that_it_was_trained_on(trained, tmp_path):
    trained.save(tmp_path / "model")
    shuffled = WINES[WINES.columns[::-1]]
    for model in (trained, fedgym.load(tmp_path / "model")):
        assert (model.predict(shuffled)[0] == WINES["target"]).mean() > 0.97
    raw = WINES.drop(columns="target")
    assert [trained.predict(row)[0] for _, row in raw.iterrows()] == list(trained.predict(raw)[0])


def test_a_frame_is_always_raw():
    days = pd.DataFrame({"degrees": np.linspace(-15, 35, 300)}).eval("warm = degrees > 10")
    env = make("DatasetBandit", data=days, label="warm")
    fedgym.run(team := Federation(env, seed=0), env, episodes=300, seed=0)
    assert not team.predict(pd.DataFrame({"degrees": np.linspace(-2, 3, 296)}))[0].any()


def test_a_table_per_agent_is_matched_by_name():
    first, second = WINES[::2], WINES[1::2].query("target > 0")
    envs = [make("DatasetBandit", data=t, label="target") for t in (first, second.iloc[:, ::-1])]
    schema = envs[0].unwrapped.schema
    alike = [make("DatasetBandit", data=table, schema=schema) for table in (first, second)]
    results = [
        fedgym.run(Federation(envs[0], n_agents=2, seed=0), each, episodes=150, seed=0).regret
        for each in (envs, alike)
    ]
    np.testing.assert_array_equal(*results)
    with pytest.raises(ValueError, match=r"Schema\.merge"):
        fedgym.run(Federation(envs[1]), envs[0], episodes=1)


def test_from_tables_to_predictions_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wines = WINES.assign(target=WINES["target"].map({0: "=a", 1: "b", 2: "c"}))
    for name, part in {"all": wines, "a": wines[:90], "b": wines[90:]}.items():
        part.to_csv(f"{name}.csv", index=False)
    wines.drop(columns="target").to_csv("new.csv", sep=";", decimal=",", index_label="id")
    for command in (
        "schema a.csv --label target --out a.json",
        "schema a.json b.csv --label target --out schema.json",
        "compare --data all.csv --schema schema.json --agent Federation --seeds 1 --save model.npz",
        "predict model.npz new.csv --keep id --out found.csv",
    ):
        assert main(command.split()) == 0
    found = pd.read_csv("found.csv", index_col="id")["prediction"]
    assert (found == wines["target"].replace("=a", "'=a")).mean() > 0.9


def test_a_schema_of_the_last_release_opens_and_encodes_the_same():
    rows = pd.read_csv(STORED / "schema-rows.csv", dtype=str, na_filter=False)
    schema = Schema.load(STORED / "schema.json")
    assert fedgym.load(STORED / "schema-in-checkpoint.npz").task.schema == schema
    assert Schema.from_json(schema.to_json()) == schema
    expected = np.loadtxt(STORED / "schema-features.txt")
    assert schema.encode(rows) == pytest.approx(expected, abs=1e-5)


SPELT = pd.read_csv(STORED / "schema-rows.csv", dtype=str, na_filter=False)
STYLES = Schema.load(STORED / "schema.json")  # every kind of column, in every style
CELLS = st.one_of(
    st.sampled_from(["01/12/2026", "13/12/2026", "12/13/2026", "1.234", "1,234", "1,5", "1.5"]),
    st.sampled_from(
        ["950", "1.200", "inf", "now", "TRUE", "a", "A", "a\0b", "01", "\ud800", 1, True]
    ),
    st.sampled_from(["1 Jan 1500", "2026-01-01 10:00:00.123456789", "2026-01-01 10:00 XYZ", 1.234]),
    st.from_regex(r"[-+]?[0-9.,' e]{1,9}|\d\d?/\d\d?/\d{4}( \d\d:\d\d\S{0,6})?", fullmatch=True),
    st.one_of(st.text(max_size=5), st.floats(), st.integers(), st.none(), st.datetimes()),
)


def private_encoder(task=STYLES.task):
    encoder = Encoder(task)
    encoder.private = True
    return encoder


@given(st.lists(CELLS, min_size=3, max_size=3), CELLS)
@example(["01/12/2026"] * 3, "13/12/2026")
@example(["1.234"] * 3, "1,5")
@example([1.234] * 3, "text")
@example([1, True, True], True)
def test_no_row_changes_how_another_is_encoded(cells, other):
    encoder = private_encoder()
    alone = [encoder.understood(dict.fromkeys(STYLES.names, cell)) for cell in cells[1:]]
    for first in (cells[0], other):
        rows = [dict.fromkeys(STYLES.names, cell) for cell in (first, *cells[1:])]
        for form in (rows, pd.DataFrame(rows, dtype=object)):
            with warnings.catch_warnings(action="error"):
                np.testing.assert_array_equal(encoder.understood(form)[1:], alone)
                steps = rounds_of(fedgym.Log(form, [0] * 3, [0] * 3), encoder)
                np.testing.assert_array_equal(steps.x[1:], alone)


def test_what_the_schema_alone_cannot_read_is_an_error_or_under_privacy_empty():
    row = SPELT.iloc[0].to_dict()
    for name, cell in [("iso", "01/12/2026"), ("plain", "1,234"), ("plain", "many")]:
        with pytest.raises(ValueError, match=f"column '{name}' has '{cell}'"):
            STYLES.encode(row | {name: cell})
        found = private_encoder().understood(row | {name: cell})
        np.testing.assert_array_equal(found, STYLES.encode(row | {name: None}))
    with pytest.raises(ValueError, match="'01/12/2026', which may be day or month first"):
        STYLES.encode([row | {"month first": day} for day in ("01/12/2026", "13/12/2026")])


def test_sites_that_differ_in_their_decimal_mark_are_each_read_right():
    numbers = np.r_[1.234, np.arange(19) + 0.5]
    points = pd.DataFrame({"x": numbers.astype(str), "y": [0, 1] * 10})
    commas = points.assign(x=points["x"].str.replace(".", ","))
    schema = Schema.merge(Schema.from_table(table, "y") for table in (points, commas))
    for table in (points, commas):
        found = make("DatasetBandit", data=table, schema=schema).unwrapped.contexts
        assert found[:, 0] == pytest.approx((numbers - numbers.mean()) / numbers.std(), abs=1e-6)
        with pytest.raises(ValueError, match="thousands separator"):
            schema.encode(table.iloc[0])


def test_a_shared_schema_tells_nothing_of_under_ten_rows(tmp_path):
    table = TABLE.assign(
        name=[f"Person {row // 3}" for row in range(120)],
        town=["Nineton"] * 9 + ["Tenby"] * 5 + ["TENBY"] * 5 + ["York"] * 101,
        income=[86421.0] + [None] * 119,
    )
    env = make("DatasetBandit", data=table, label="outcome", categorical=["name"])
    Federation(env).save(tmp_path / "model")
    Schema.from_table(table, "outcome").save(tmp_path / "schema")
    for content in (path.read_bytes() for path in tmp_path.iterdir()):
        assert b"Tenby" in content
        assert not any(secret in content for secret in (b"Person", b"Nineton", b"86421"))


def test_a_tiny_tables_schema_works_and_is_never_stored(tmp_path):
    tiny = Schema.from_table(TABLE[:5], "outcome", site="site")
    assert tiny.encode(TABLE[:5])[:, 0].std() == pytest.approx(1)
    for schema in (tiny, Schema.merge([SCHEMA, tiny])):
        with pytest.raises(ValueError, match="larger table"):
            schema.save(tmp_path / "schema")
        with pytest.raises(ValueError, match="larger table"):
            Federation(schema).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_kept_numbers_stay_numbers_and_rows_stay_whole(trained, tmp_path):
    notes = ["-1.5", "+3", "-1,5", "a\rb", "=1+1", "-1+1", "@x"]
    trained.save(model := tmp_path / "model.npz")
    WINES[:7].assign(note=notes).to_csv(table := tmp_path / "t.csv", quoting=csv.QUOTE_ALL)
    out = tmp_path / "out.csv"
    assert main(["predict", str(model), str(table), "--keep", "note", "--out", str(out)]) == 0
    with out.open(newline="") as file:
        found = [row["note"] for row in csv.DictReader(file)]
    assert found == [*notes[:4], "'=1+1", "'-1+1", "'@x"]


def encode_as_version_1(rows, table):
    """The changelog's recipe. `table` has the features that the model was trained on."""
    parts = []
    for name, cells in table.items():
        if cells.dtype.kind in "biuf":
            parts.append(((rows[name] - cells.mean()) / (cells.std(ddof=0) or np.inf)).fillna(0))
        else:
            parts += [rows[name] == v for v in sorted(cells.dropna().unique(), key=str.casefold)]
    return np.column_stack(parts).astype(np.float32)


def test_the_recipe_gives_the_encoding_of_version_1():
    table = pd.read_csv(STORED / "schema-rows.csv")[["plain", "diet", "flag", "same", "once"]]
    expected = np.loadtxt(STORED / "schema-features-of-version-1.txt")
    assert encode_as_version_1(table, table) == pytest.approx(expected, abs=1e-5)


@given(CELLS | st.sampled_from(["9" * 5000, "1e999", 10**30, b"1", pd.NaT]))
@example("9" * 5000)
@example("\ud800")
def test_no_cell_upsets_a_category_of_numbers(cell):
    schema = Schema.from_table(pd.DataFrame({"x": pd.Categorical([5, 70] * 10), "y": 0}), "y")
    assert schema.encode([{"x": cell}, {"x": "70.0"}], private=True)[1].tolist() == [0, 1]


def test_sites_that_differ_in_their_order_of_dates_leave_it_open():
    days = pd.date_range("2026-01-10", periods=20)
    tables = [pd.DataFrame({"x": days.strftime(f), "y": 0}) for f in ("%d/%m/%Y", "%m/%d/%Y")]
    schema = Schema.merge(Schema.from_table(table, "y") for table in tables)
    np.testing.assert_array_equal(*(schema.encode(table[3:]) for table in tables))
    with pytest.raises(ValueError, match="day or month first"):
        schema.encode({"x": "01/02/2026"})
