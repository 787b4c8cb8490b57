import hashlib
import os
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from recourse_graph.datasets import (
    ICU_FEATURES,
    PHYSIONET2012_FEATURES,
    PHYSIONET2019_FEATURES,
    load_physionet2012,
    load_physionet2019,
    make_icu,
    physionet2012,
)

REAL_DATA = os.environ.get("RECOURSE_GRAPH_DATA")
needs_real_data = pytest.mark.skipif(
    not REAL_DATA, reason="needs the PhysioNet files: set RECOURSE_GRAPH_DATA to their folder"
)

# Made-up records in the format of the 2012 challenge.
ENTRIES = {
    1: "00:00,Age,70 00:00,Gender,-1 00:00,ICUType,2 00:10,HR,110 00:10,MechVent,1 "
    "01:00,Temp,38.5 02:00,Urine,100 02:00,Urine,100 03:00,Urine,200 05:00,HR,100 "
    "05:30,SysABP,100 05:30,MAP,70 06:00,MechVent,1 06:01,HR,90 07:00,Temp,-17.8 "
    "08:00,NISysABP,120 08:00,NIMAP,80.33 09:00,SysABP,0 09:00,RespRate,18 17:00,Urine,1200 "
    "20:00,GCS,14 40:00,MAP,130 48:00,HR,70",
    2: "00:00,Age,50 00:00,Gender,1 00:00,ICUType,3 13:00,HR,80",
    3: "00:00,Age,60 00:00,Gender,0 00:00,ICUType,1",
    4: "00:00,Age,80 00:00,Gender,0 00:00,ICUType,4 01:00,HR,60",
}
OUTCOMES = """RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death
1,10,3,10,-1,0
2,-1,-1,-1,-1,0
3,10,3,20,-1,0
4,10,3,4,4,1
"""


def pack(folder):
    with tarfile.open(f"{folder}.tar.gz", "w:gz") as archive:
        archive.add(folder, arcname=folder.name)


@pytest.fixture(autouse=True)
def no_data_variable(monkeypatch):
    monkeypatch.delenv("RECOURSE_GRAPH_DATA", raising=False)


@pytest.fixture
def folder_2012(tmp_path):
    records = tmp_path / "physionet2012" / "set-a"
    records.mkdir(parents=True)
    for stay, entries in ENTRIES.items():
        lines = ["Time,Parameter,Value", f"00:00,RecordID,{stay}", *entries.split()]
        (records / f"{stay}.txt").write_text("\n".join(lines) + "\n")
    pack(records)
    (records.parent / "Outcomes-a.txt").write_text(OUTCOMES)
    return records.parent


@pytest.fixture
def folder_2019(tmp_path):
    records = tmp_path / "physionet2019" / "training_setA"
    records.mkdir(parents=True)
    stays = {
        "p000001": {"ICULOS": [3, 4, 5], "HR": [90, np.nan, 80], "FiO2": [0.5, 4000, -50]},
        "p000007": {"ICULOS": [1, 2], "HR": [np.nan, 70]},
    }
    for name, values in stays.items():
        rows = pd.DataFrame(values).reindex(columns=[*PHYSIONET2019_FEATURES, "ICULOS"])
        rows = rows.assign(Gender=1, SepsisLabel=(rows["ICULOS"] > 4).astype(int))
        rows.to_csv(records / f"{name}.psv", sep="|", na_rep="NaN", index=False)
    pack(records)
    return records.parent


@pytest.fixture
def publisher(folder_2012, tmp_path, monkeypatch):
    """Serve the made-up files on loopback, and yield the paths that were requested."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder_2012))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    hashes = {
        name: hashlib.sha256((folder_2012 / name).read_bytes()).hexdigest()
        for name in ("set-a.tar.gz", "Outcomes-a.txt")
    }
    monkeypatch.setattr(physionet2012, "PUBLISHER_URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(physionet2012, "PUBLISHER_SHA256", hashes)
    monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield requests
    server.shutdown()
    server.server_close()


def test_simulated_cohort_has_charted_values():
    cohort = make_icu()
    assert list(cohort) == ["stay", "hour", *ICU_FEATURES, "ready"]
    assert 4500 < len(cohort) < 5500
    assert cohort.notna().all(axis=None)
    assert not cohort.duplicated(["stay", "hour"]).any()
    assert (cohort[["GCS", "MechVent", "HR", "SysBP", "MAP", "Urine"]].dtypes == np.int64).all()
    assert cohort["GCS"].between(3, 15).all()
    assert (cohort["MAP"] < cohort["SysBP"]).all()
    assert_frame_equal(cohort, cohort.round({"FiO2": 2, "Temp": 1, "Lactate": 1, "Creatinine": 1}))
    assert (cohort.groupby("stay")[["Age", "Gender"]].nunique() == 1).all(axis=None)


def test_simulation_depends_on_the_seed_alone():
    assert_frame_equal(make_icu(30, random_state=3), make_icu(30, random_state=3))
    assert not make_icu(30, random_state=3).equals(make_icu(30, random_state=4))


@pytest.mark.parametrize("seed", range(3))
def test_simulated_patients_recover_in_order(seed):
    cohort = make_icu(random_state=seed)
    stays = cohort.groupby("stay")
    before_extubation = cohort[stays["MechVent"].diff(-1) == 1]
    assert (before_extubation["GCS"] >= 9).mean() > 0.99
    assert (before_extubation["FiO2"] <= 0.55).mean() > 0.97

    def first_hour(condition):
        return cohort.query(condition).groupby("stay")["hour"].min()

    pressure, lactate = first_hour("MAP >= 65"), first_hour("Lactate <= 2.5")
    awake, extubated = first_hour("GCS >= 12"), first_hour("MechVent == 0")
    assert (lactate - pressure).mean() > 0
    assert (awake - lactate).mean() > 0
    assert (extubated - awake).mean() > 0
    assert 0.5 < stays["MechVent"].max().mean() < 0.9
    assert 0.7 < stays["ready"].max().mean() < 0.95


def test_example_files_hold_the_simulated_columns():
    examples = Path(__file__).parents[1] / "data"
    train = pd.read_csv(examples / "simulated_icu_train.csv")
    people = pd.read_csv(examples / "simulated_icu_people.csv", dtype={"patient": str})
    assert train.dtypes.equals(make_icu(1).dtypes)
    assert list(people) == ["patient", *ICU_FEATURES]
    assert people["patient"].str.startswith("0").all()
    assert people.merge(train, on=ICU_FEATURES).empty


def test_2012_windows_hold_the_last_plausible_value(folder_2012):
    windows = load_physionet2012(folder_2012, sets=["a"])
    outcomes = ["died", "length_of_stay", "recovered"]
    assert list(windows) == ["stay", "hour", "set", *PHYSIONET2012_FEATURES, *outcomes]
    first = windows[windows["stay"] == 1]
    assert_array_equal(first["hour"], range(6, 49, 6))
    assert_array_equal(first["HR"], [100] + [90] * 6 + [70])
    assert_array_equal(first["Temp"], [38.5] * 8)
    assert_array_equal(first["GCS"], [np.nan] * 3 + [14] * 5)
    assert_array_equal(first["SysBP"], [100] + [120] * 7)
    assert_array_equal(first["MAP"], [70] + [80] * 5 + [np.nan] * 2)
    assert_array_equal(first["Urine"], [50, 50] + [100] * 6)
    assert_array_equal(first["MechVent"], [1] + [0] * 7)
    assert_array_equal(windows.loc[windows["stay"] == 2, "HR"], [np.nan] * 2 + [80] * 6)


def test_2012_unknowns_are_missing_and_empty_stays_are_left_out(folder_2012):
    stays = load_physionet2012(folder_2012, sets=["a"], window_hours=48)
    assert_array_equal(stays["stay"], [1, 2, 4])
    assert_array_equal(stays["Gender"], [np.nan, 1, 0])
    assert_array_equal(stays["died"], [0, 0, 1])
    assert_array_equal(stays["length_of_stay"], [10, np.nan, 4])
    assert_array_equal(stays["recovered"], [1, np.nan, 0])


def test_2012_is_found_by_variable_parent_folder_and_unpacked(folder_2012, monkeypatch):
    expected = load_physionet2012(folder_2012, sets=["a"])
    (folder_2012 / "set-a.tar.gz").unlink()
    monkeypatch.setenv("RECOURSE_GRAPH_DATA", str(folder_2012.parent))
    assert_frame_equal(load_physionet2012(sets="A"), expected)


def test_2012_names_missing_and_damaged_files(folder_2012):
    with pytest.raises(FileNotFoundError, match=r"set-b\.tar\.gz"):
        load_physionet2012(folder_2012)
    (folder_2012 / "Outcomes-a.txt").write_text(OUTCOMES.replace("\n4,", "\n5,"))
    with pytest.raises(ValueError, match="no outcome for stay 4"):
        load_physionet2012(folder_2012, sets=["a"])
    archive = folder_2012 / "set-a.tar.gz"
    archive.write_bytes(archive.read_bytes()[:300])
    with pytest.raises(ValueError, match="damaged"):
        load_physionet2012(folder_2012, sets=["a"])


def test_2012_is_downloaded_once(publisher, folder_2012):
    expected = load_physionet2012(folder_2012, sets=["a"])
    assert_frame_equal(load_physionet2012(sets=["a"]), expected)
    assert_frame_equal(load_physionet2012(sets=["a"]), expected)
    assert publisher == ["/set-a.tar.gz", "/Outcomes-a.txt"]


def test_2012_download_with_a_wrong_hash_is_not_kept(publisher, folder_2012, tmp_path):
    (folder_2012 / "set-a.tar.gz").write_bytes(b"something else")
    with pytest.raises(OSError, match="SHA256"):
        load_physionet2012(sets=["a"])
    assert not list((tmp_path / "cache" / "physionet2012").iterdir())


def test_2019_is_cleaned_and_carried_forward_within_stays(folder_2019):
    hours = load_physionet2019(folder_2019.parent, sets=["A"])
    assert list(hours) == ["stay", "hour", "set", *PHYSIONET2019_FEATURES, "SepsisLabel"]
    assert_array_equal(hours["stay"], [1, 1, 1, 7, 7])
    assert_array_equal(hours["hour"], [3, 4, 5, 1, 2])
    assert_array_equal(hours["HR"], [90, 90, 80, np.nan, 70])
    assert_array_equal(hours["FiO2"], [0.5, 0.5, 0.5, np.nan, np.nan])
    assert_array_equal(hours["SepsisLabel"], [0, 0, 1, 0, 0])
    (folder_2019 / "training_setA.tar.gz").unlink()
    assert_frame_equal(load_physionet2019(folder_2019, sets=["A"], max_stays=1), hours[:3])


def test_2019_says_how_to_get_the_files(tmp_path):
    for folder in (None, tmp_path):
        with pytest.raises(FileNotFoundError, match=r"physionet\.org.*RECOURSE_GRAPH_DATA"):
            load_physionet2019(folder)


def test_bad_arguments_are_named(tmp_path):
    with pytest.raises(ValueError, match="n_stays"):
        make_icu(0)
    with pytest.raises(ValueError, match="sets"):
        load_physionet2012(tmp_path, sets=["c"])
    with pytest.raises(ValueError, match="window_hours"):
        load_physionet2012(tmp_path, window_hours=5)
    with pytest.raises(ValueError, match="max_stays"):
        load_physionet2019(tmp_path, max_stays=0)


@needs_real_data
def test_real_2012():
    windows = load_physionet2012(REAL_DATA)
    stays = windows.groupby("stay")
    assert stays.ngroups == 7989
    assert (stays.size() == 8).all()
    assert stays["died"].first().sum() == 554 + 568
    assert stays["MechVent"].max().sum() == 5040
    assert (stays["MechVent"].diff() == -1).sum() > 1000
    assert windows[PHYSIONET2012_FEATURES].min().min() >= 0
    assert not (windows["MAP"] >= windows["SysBP"]).any()


@needs_real_data
def test_real_2019():
    hours = load_physionet2019(REAL_DATA, max_stays=300)
    assert hours.groupby("set")["stay"].nunique().to_dict() == {"A": 300, "B": 300}
    assert (hours.groupby("stay")["hour"].diff().dropna() == 1).all()
    assert hours["FiO2"].dropna().between(0.21, 1).all()
    assert 0 < hours["SepsisLabel"].mean() < 0.1
