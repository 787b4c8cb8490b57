"""Cohorts on several threads, processes and Dask workers."""

import os
from collections import Counter
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from itertools import pairwise

import joblib
import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from recourse_graph import Constraints, RecoursePlanner
from recourse_graph.cores import share_of, thread_count
from recourse_graph.datasets import ICU_FEATURES, make_icu
from recourse_graph.jit import run_split
from recourse_graph.planning import parallel

STAYS = make_icu(n_stays=40)
X = STAYS[[name for name in ICU_FEATURES if name != "Gender"]]
PATIENTS = X[::9].assign(MAP=lambda table: table["MAP"].mask(table.index == 18, np.inf))
PATIENCE = 600  # seconds; only to end a hang, as a busy machine is no fault


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(parallel, "MOST_IN_CHUNK", 8)


@pytest.fixture(scope="module")
def forest():
    return RandomForestClassifier(10, random_state=0).fit(X, STAYS["ready"])


def fit(model, n_jobs=None):
    planner = RecoursePlanner(model, target=1, n_jobs=n_jobs)
    return planner.fit(X, groups=STAYS["stay"], times=STAYS["hour"])


def watched(forest, folder, deaths=0):
    """A model that logs, in other processes, each unpickling and call; it ends `deaths` of them."""
    home = os.getpid()

    def log(event):
        with (folder / event).open("a") as handle:
            handle.write(f"{os.getpid()}\n")

    class Watched:  # local, so that workers need not import this file
        def __getstate__(self):
            return True

        def __setstate__(self, _):
            log("arrivals")

        def __call__(self, table):
            if os.getpid() != home:
                for death in range(deaths):
                    try:
                        (folder / f"death{death}").touch(exist_ok=False)
                    except FileExistsError:
                        continue
                    os._exit(1)
                log("calls")
            return forest.predict_proba(table)

    return Watched()


def logged(path):
    return Counter(map(int, path.read_text().split()))


def alone(planner, **arguments):
    with joblib.parallel_config(backend="sequential"):
        return planner.plan_many(PATIENTS, **arguments).to_frame()


@pytest.mark.parametrize("count", [0, 1, 3, 8, 100, 1001])
@pytest.mark.parametrize("workers", [1, 2, 7])
def test_chunks_cover_the_cohort_with_one_for_each_worker(count, workers):
    spans = parallel._spans(count, 12, workers)
    assert [row for span in spans for row in range(*span)] == list(range(count))
    assert len(spans) >= min(count, workers)
    assert all(0 < end - begin <= 8 for begin, end in spans)


@pytest.mark.parametrize(("backend", "n_jobs"), [("loky", 2), ("threading", 2), ("threading", 5)])
def test_results_do_not_depend_on_the_workers(forest, backend, n_jobs):
    planner = fit(forest, n_jobs)
    with joblib.parallel_config(backend=backend):
        cohort = planner.plan_many(PATIENTS, n_plans=2)
    assert {recourse.status for recourse in cohort} >= {"found", "already_met", "invalid"}
    assert cohort.to_frame().equals(alone(planner, n_plans=2))


@pytest.mark.parametrize(("n_jobs", "each"), [(2, 3), (7, 1)])
def test_joblib_threads_divide_the_cores(forest, monkeypatch, n_jobs, each):
    counts, answer = set(), parallel.answer
    monkeypatch.setattr(parallel, "answer", lambda *a: counts.add(thread_count()) or answer(*a))
    planner = fit(forest, n_jobs)
    with share_of(6), joblib.parallel_config(backend="threading"):
        planner.plan_many(PATIENTS)
    assert counts == {each}


def test_one_planner_serves_several_threads(forest):
    calls = [
        {"threshold": threshold, "constraints": Constraints(immutable=immutable)}
        for threshold in (0.5, 0.7)
        for immutable in ([], ["Temp"])
    ] * 2
    shared, fresh = fit(forest), fit(forest)
    with ThreadPoolExecutor(4) as pool:
        cohorts = list(pool.map(lambda call: shared.plan_many(PATIENTS, **call), calls))
    for call, cohort in zip(calls, cohorts, strict=True):
        assert cohort.to_frame().equals(alone(fresh, **call))


def test_a_process_unpacks_the_planner_once_even_over_several_calls(forest, tmp_path):
    planner = fit(watched(forest, tmp_path), n_jobs=2)
    frames = [planner.plan_many(PATIENTS).to_frame() for _ in range(3)]
    assert set(logged(tmp_path / "arrivals").values()) == {1}
    assert all(a.equals(b) for a, b in pairwise([*frames, alone(planner)]))


def test_a_worker_keeps_its_trees_and_few_engines(forest, monkeypatch):
    monkeypatch.setattr(parallel, "_opened", {})
    planner = fit(forest)
    settings = planner.plan(X.iloc[0]).settings
    first, again = (parallel.Parcel.of(planner._engine).open(settings) for _ in range(2))
    assert first is again and first.forest is not None
    assert first.fitted.graph.values.flags.writeable  # read-only arrays would compile anew
    for seed in (1, 2):
        other = RecoursePlanner(forest, target=1, constraints=Constraints(), random_state=seed)
        assert parallel.Parcel.of(other.fit(X)._engine).open(settings) is not first
    assert len(parallel._opened) == parallel.ENGINES_PER_WORKER


@pytest.mark.slow
def test_a_cohort_survives_the_loss_of_a_process(forest, tmp_path):
    planner = fit(watched(forest, tmp_path, deaths=1), n_jobs=2)
    assert planner.plan_many(PATIENTS).to_frame().equals(alone(planner))
    assert (tmp_path / "death0").exists()


def test_workers_that_keep_dying_end_in_an_error(forest, monkeypatch):
    attempts = []

    def broken(*_):
        attempts.append(1)
        raise BrokenExecutor

    monkeypatch.setattr(parallel, "_run", broken)
    with pytest.raises(BrokenExecutor):
        fit(forest, n_jobs=2).plan_many(PATIENTS)
    assert len(attempts) == parallel.ATTEMPTS


@pytest.fixture(scope="module")
def client():
    dask, distributed = map(pytest.importorskip, ["dask", "distributed"])
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its health pages
    # On timers, Dask drops copies of data that no task needs yet, and moves waiting tasks.
    timers = ["active-memory-manager.start", "work-stealing"]
    steady = {f"distributed.scheduler.{name}": False for name in timers}
    with (
        dask.config.set(steady | {"distributed.comm.timeouts.connect": PATIENCE}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.slow
def test_each_dask_worker_gets_the_planner_once_and_some_chunks(forest, client, tmp_path):
    planner = fit(watched(forest, tmp_path))
    workers = set(client.run(os.getpid).values())

    def parcels_received(dask_worker):
        logs = dask_worker.transfer_incoming_log
        fetched = [key for entry in logs for key in entry["keys"]]
        scattered = [entry[0] for entry in dask_worker.state.log if "receive-from-scatter" in entry]
        return sum(key.startswith("Parcel") for key in fetched + scattered)

    with joblib.parallel_config(backend="dask"):
        frame = planner.plan_many(PATIENTS).to_frame()
    assert list(client.run(parcels_received).values()) == [1, 1]
    assert logged(tmp_path / "arrivals") == dict.fromkeys(workers, 1)
    assert set(logged(tmp_path / "calls")) == workers
    assert frame.equals(alone(planner))


@pytest.mark.slow
def test_a_dask_worker_that_loses_its_copy_fetches_it_again(forest, client, tmp_path, monkeypatch):
    scatter = client.scatter

    def scatter_and_tidy(*arguments, **options):
        [future] = scatter(*arguments, **options)
        client.replicate([future], n=1)  # as Dask's memory manager may, before the chunks arrive
        return [future]

    monkeypatch.setattr(client, "scatter", scatter_and_tidy)
    planner = fit(watched(forest, tmp_path))
    with joblib.parallel_config(backend="dask"):
        assert planner.plan_many(PATIENTS).to_frame().equals(alone(planner))
    assert list(logged(tmp_path / "arrivals").values()) == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("variable", "threads"), [(None, 1), ("8", 8)])
def test_a_dask_task_keeps_to_one_core_unless_told_otherwise(client, variable, threads):
    def count_on_eight_cores():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("numba.config.NUMBA_NUM_THREADS", 8)
            patch.setattr("recourse_graph.cores._quota", lambda: 8)
            patch.delenv("NUMBA_NUM_THREADS", raising=False)
            if variable:
                patch.setenv("NUMBA_NUM_THREADS", variable)
            parts = []
            run_split(lambda *span: parts.append(span), 1000)
            return len(parts)

    assert client.submit(count_on_eight_cores, pure=False).result() == threads
    assert count_on_eight_cores() == 8  # the client's own process is not bound


@pytest.mark.slow
@pytest.mark.parametrize("deaths", [1, 2])
def test_a_cohort_survives_the_loss_of_one_or_all_dask_workers(forest, client, tmp_path, deaths):
    client.wait_for_workers(2)
    planner = fit(watched(forest, tmp_path, deaths))
    with joblib.parallel_config(backend="dask", wait_for_workers_timeout=PATIENCE):
        frame = planner.plan_many(PATIENTS).to_frame()
    assert len(list(tmp_path.glob("death*"))) == deaths
    assert frame.equals(alone(planner))
