import numpy as np
import pandas as pd
import pytest
from helpers import clinic_table, make

import fedgym
from fedgym.agents import AsyncNLinUCB
from fedgym.cli import main

TABLE = clinic_table()
TABLE.loc[3, "dose"] = TABLE.loc[4, "diet"] = None
CSV = TABLE.to_csv(index=False)


def read(data, label="outcome", **arguments):
    core = make("DatasetBandit", data=data, label=label, **arguments).unwrapped
    return core.contexts, core.answers, core.labels, core.site_of_row, core.sites


def column(*cells, **arguments):
    table = pd.DataFrame({"x": cells, "y": np.arange(len(cells)) % 2})
    return read(table, "y", **arguments)[0]


def test_numbers_are_standardised_and_categories_one_hot():
    contexts, _, labels, _, sites = read(TABLE, site="site")
    dose = (TABLE["dose"] - TABLE["dose"].mean()) / TABLE["dose"].std(ddof=0)
    assert contexts[:, 0] == pytest.approx(dose.fillna(0), abs=1e-6)
    assert contexts[:, 2:].tolist() == pd.get_dummies(TABLE["diet"]).to_numpy().tolist()
    assert (labels, sites) == (["better", "NA"], ["NA", "São Paulo", "Zürich"])


SAVED = {
    "clean": CSV.encode(),
    "semicolons": TABLE.to_csv(index=False, sep=";").encode(),
    "tabs": TABLE.to_csv(index=False, sep="\t").encode(),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=",").encode(),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=",").encode(),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "CRLF": CSV.replace("\n", "\r\n").encode(),
    "blank rows": ("\n,,,,\n" + CSV.replace("\n", "\n\n,,,,\n", 5)).encode(),
    "title": ("Outcomes by site, outcome\n\n" + CSV).encode(),
    "index": TABLE.to_csv().encode(),
    "R's row names": TABLE.to_csv(index_label=False).encode(),
    "R's spaces": TABLE.to_csv(index_label=False, sep=" ", quoting=2).encode(),
    "spaces": CSV.replace(",", " , ").encode(),
    "capitals": CSV.replace("outcome", "Outcome").replace("mixed", "Mixed", 3).encode(),
    "typing": "better.".join(CSV.replace("o P", "o\u00a0P", 3).rsplit("better", 3)).encode(),
    "markers": TABLE.to_csv(index=False).replace("\n,", "\nN/A,").encode(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_table(content, tmp_path):
    (path := tmp_path / "table.csv").write_bytes(content)
    np.testing.assert_equal(read(path, site="site"), read(TABLE, site="site"))


def test_parquet_excel_and_a_named_encoding(tmp_path):
    TABLE.to_parquet(tmp_path / "t.parquet")
    TABLE.to_excel(tmp_path / "t.xlsx", index=False, startrow=2)
    TABLE.to_csv(tmp_path / "t.csv", index=False, encoding="cp1252")
    for name in ("t.parquet", "t.xlsx", "t.csv"):
        np.testing.assert_equal(read(str(tmp_path / name), encoding="cp1252"), read(TABLE))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CSV.encode("cp1252"), "encoding"),
        (CSV.encode("utf-16"), "encoding"),
        (b"", "empty"),
        (b"dose,outcome\n", "no rows"),
        (b"dose,outcome\n1,5,a\n2,5,b\n", "Expected 2 fields"),
        (b"dose,dose,outcome\n1,2,a\n", "two columns"),
        (b"dose,outcome\n1,a\n2,\n", "empty in 1 rows"),
        (b"dose;result\n1;a\n", "'dose', 'result'; got 'outcome'"),
        (b"outcome\na\nb\n", "a column to learn from"),
    ],
)
def test_a_bad_file_gets_its_cause(content, cause, tmp_path):
    (path := tmp_path / "table.csv").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read(path)


@pytest.mark.parametrize(
    "cells",
    [
        ("1", "2", "unknown"),
        ("1", "2", "unknown", "unknown", "unknown"),
        ("5%", "7%", "9%"),
        ("$1", "$2", "$3"),
        ("1,200", "3,400", "5"),
        ("950", "1.200", "12.345"),
        (950, "1.200", "12.345"),
        ("1.5", "2,5", "3"),
        ("1", "inf", "2"),
        ("01/02/2024", "03/04/2024"),
        ("01/02/2024 10:00 UTC", "03/04/2024 10:00 UTC"),
        ("1 Jan 2024", "03/04/2024"),
        ("a", "A", "b"),
    ],
)
def test_a_column_is_never_guessed_at(cells):
    with pytest.raises(ValueError, match="column 'x'"):
        column(*cells)
    assert column(*cells, categorical=["x"]).shape == (len(cells), len(set(cells)))


def test_other_spellings_of_numbers_and_dates():
    assert column("1,200.5", "3", "40") == pytest.approx(column(1200.5, 3, 40))
    assert column("1.200", "950.000", "0") == pytest.approx(column(1.2, 950, 0))
    assert column("1.234", "950", "2.125") == pytest.approx(column(1.234, 950, 2.125))
    for spelt in ("3.938,69", "3 938,69", "3\u202f938,69", "3'938.69", "3,938.69"):
        assert column(spelt, "12", "700") == pytest.approx(column(3938.69, 12, 700))
    assert column("TRUE", "false") == pytest.approx(column(True, False))
    days = column(1, 13, 32)
    assert column("2024-01-01", "2024-01-13", "2024-02-01") == pytest.approx(days)
    assert column("01.01.2024", "13.01.2024", "01.02.2024") == pytest.approx(days)
    assert column("1 Jan 2024", "January 13, 2024", "1 Feb 2024") == pytest.approx(days)
    for dates in (
        ("01/01/2024", "13/01/2024", "01/02/2024"),
        ("2024-01-01", "2024-01-13", "2024-02-01"),
    ):
        assert column(*(f"{date} 10:00 UTC" for date in dates)) == pytest.approx(days)
    for dates in (
        ("2024/1/1", "2024/1/13", "2024/2/1"),
        ("Mon, 1 Jan 2024", "Sat, 13 Jan 2024", "Thu, 1 Feb 2024"),
        ("Monday, January 1st, 2024", "Saturday, January 13th, 2024", "February 1, 2024"),
        ("Mon 01/01/2024", "Sat 13/01/2024", "Thu 01/02/2024"),
        ("Mon Jan  1 10:00:00 2024", "Sat Jan 13 10:00:00 2024", "Thu Feb  1 10:00:00 2024"),
    ):
        assert column(*dates) == pytest.approx(days)
    assert column("1/1/2024", "1/13/2024", "2/1/2024") == pytest.approx(days)


def test_ids_are_refused_before_they_fill_the_memory():
    table = pd.DataFrame({"id": [f"p{i}" for i in range(20_000)], "x": 1.0, "y": [0, 1] * 10_000})
    with pytest.raises(ValueError, match="is it an id"):
        read(table, "id")
    with pytest.warns(UserWarning, match="'id' is left out"):
        assert read(table, "y")[0].shape == (20_000, 1)
    with pytest.raises(ValueError, match="drop="):
        read(table, "y", categorical="id")
    assert read(table, "y", drop="ID")[0].shape == (20_000, 1)


class Spy:
    def __init__(self):
        self.seen = []

    def act(self, obs):
        self.seen.append(obs[0])
        return 0

    def observe(self, *step):
        pass


@pytest.mark.parametrize("site", [None, "site"])
def test_each_row_goes_to_one_agent_once_a_pass(site):
    table = TABLE.assign(dose=np.arange(120))
    env = make("DatasetBandit", data=table, label="outcome", site=site)
    spies = [Spy(), Spy(), Spy()]
    result, core = fedgym.run(spies, env, episodes=240, seed=0), env.unwrapped
    order = [core.contexts[:, 0].searchsorted(spies[m].seen.pop(0)) for m in result.agent]
    assert sorted(order[:120]) == sorted(order[120:]) == list(range(120))
    assert order[:120] != order[120:]
    assert site is None or core.site_of_row[order].tolist() == result.agent.tolist()


def test_a_team_must_have_an_agent_per_site():
    env = make("DatasetBandit", data=TABLE, label="outcome", site="site")
    with pytest.raises(ValueError, match="n_agents must be 3"):
        fedgym.run(AsyncNLinUCB(env, n_agents=2), env, episodes=1)


def test_bands_are_categories():
    bands = ("< 100 DM", "100 <= x < 500 DM", "500 - 1000 DM", ">= 1000 DM", "unknown")
    assert column(*bands * 2).shape == (10, 5)
    assert column(*("18-24", "25-34", "65+") * 2).shape == (6, 3)


def test_one_error_lists_all_problems_with_the_flags_to_type(tmp_path, capsys):
    table = pd.DataFrame({"a b": ["5%", "7%"], "c": ["1", "$2"], "d": ["x", "X"], "y": [0, 1]})
    table.to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match=r"(?s)3 problems.*categorical=\['a b', 'c', 'd'\]"):
        read(path, "y")
    assert main(["compare", "--data", str(path), "--label", "y"]) == 2
    assert "--categorical 'a b' --categorical c --categorical d" in capsys.readouterr().err


def test_a_file_with_no_header(tmp_path):
    TABLE.to_csv(path := tmp_path / "t.csv", index=False, header=False)
    with pytest.raises(ValueError, match="header=False"):
        read(path)
    place = TABLE.columns.get_loc("outcome") + 1
    np.testing.assert_equal(read(path, place, header=False), read(TABLE))


def test_the_sheet_that_has_the_label_is_read(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        pd.DataFrame({"notes": ["see the next"]}).to_excel(book, sheet_name="About")
        TABLE.to_excel(book, sheet_name="2025", index=False)
    np.testing.assert_equal(read(path), read(TABLE))
    with pd.ExcelWriter(path, mode="a") as book:
        TABLE[:50].to_excel(book, sheet_name="2026", index=False)
    with pytest.raises(ValueError, match="'2025', '2026'"):
        read(path)
    assert len(read(path, sheet="2026")[0]) == 50


@pytest.mark.parametrize("prefix", ["", "Site "])
def test_sites_are_in_the_order_of_their_numbers(prefix):
    names = [f"{prefix}{number}" for number in range(1, 13)]
    table = TABLE.assign(site=names * 10)
    *_, site_of_row, sites = read(table, site="site", categorical=["site"])
    assert (sites, site_of_row[:12].tolist()) == (names, list(range(12)))


def test_a_wild_cell_changes_no_other_row():
    cells = np.random.default_rng(0).normal(size=200)
    found = column(*cells, 999999)
    assert found[:-1] == pytest.approx(column(*cells))
    assert found[-1] == 5


def workbook(path, sheets):
    with pd.ExcelWriter(path) as book:
        for name, rows in sheets.items():
            rows.to_excel(book, sheet_name=name, index=False)
    return path


@pytest.mark.parametrize("renamed", [[], ["dose"], ["outcome"], list(TABLE)])
@pytest.mark.parametrize("header", [None, False])
def test_a_table_in_several_sheets_is_never_cut_short(renamed, header, tmp_path):
    later = TABLE.rename(columns={name: f"{name} 2" for name in renamed})
    path = workbook(tmp_path / "t.xlsx", {"a": TABLE[:100], "b": later[:100], "c": later[:30]})
    with pytest.raises(ValueError, match=r"\['a', 'b', 'c'\].*sheet="):
        read(path, header=header)


@pytest.mark.parametrize("order", [1, -1])
def test_a_sheet_that_lists_the_columns_is_not_the_table(order, tmp_path):
    listed = pd.DataFrame({"column": TABLE.columns[::-1], "meaning": "as it says", "unit": "none"})
    sheets = dict([("Columns", listed), ("Data", TABLE)][::order])
    np.testing.assert_equal(read(workbook(tmp_path / "t.xlsx", sheets)), read(TABLE))
    sheets["Data"] = TABLE.rename(columns={"outcome": "result"})
    with pytest.raises(ValueError, match="sheet='Data'"):
        read(workbook(tmp_path / "t.xlsx", sheets))


@pytest.mark.parametrize("label", ["spam", "Ham", "once"])
def test_a_labels_name_is_not_one_of_its_values(label, tmp_path):
    rows = pd.DataFrame({"a": ["red", "blue"] * 20, "b": "big", "y": ["spam", "ham"] * 20})
    rows.loc[0, "y"] = label
    rows.to_csv(path := tmp_path / "t.csv", index=False, header=False)
    with pytest.raises(ValueError, match="header=False"):
        read(path, label)
    rows.to_csv(path, index=False, header=["a", "b", label])
    assert len(read(path, label, header=True)[0]) == 40


def test_names_that_are_numbers_in_no_order_need_a_word(tmp_path):
    TABLE.set_axis([7, 2.5, 9, "site", "outcome"], axis=1).to_csv(path := tmp_path / "t.csv")
    with pytest.raises(ValueError, match="header=True"):
        read(path)
    np.testing.assert_equal(read(path, header=True), read(TABLE))


@pytest.mark.parametrize("code", ["PC {}", "A/5 {}", "{}X", "t-{}"])
def test_ticket_codes_are_left_out_though_most_are_digits(code):
    tickets = [(code if row % 8 == 0 else "{}").format(17000 + row) for row in range(120)]
    with pytest.warns(UserWarning, match="'ticket' is left out"):
        np.testing.assert_equal(read(TABLE.assign(ticket=tickets)), read(TABLE))


@pytest.mark.parametrize("odd", ["about {}", "{}kg"])
def test_measurements_with_remarks_are_no_codes(odd):
    cells = [(odd if row % 8 == 0 else "{}").format(row) for row in range(120)]
    with pytest.raises(ValueError, match=r"column 'x'.*drop="):
        column(*cells)
