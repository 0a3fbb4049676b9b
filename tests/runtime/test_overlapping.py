import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, assert_close, floats
from tests.support.runtime import counter, dense, dense_of
from ulna.native.pool import shared_pool
from ulna.native.scheduler import PoolField
from ulna.native.topology import usable_cpus
from ulna.runtime.submissions import MOST_WAITING

X = floats(2, 16)


def test_eight_threads_make_ten_thousand_runs_with_the_answers_of_serial_ones(backend):
    model = backend.load(dense(), threads=2)
    feeds = [floats(rows, 16, seed=seed) for rows in (1, 2, 7, 600) for seed in range(5)]
    serial = [model.run(x)["y"].tobytes() for x in feeds]
    together = threading.Barrier(8)

    def right_answers(thread):
        together.wait()
        choices = np.random.default_rng(thread).integers(len(feeds), size=1250)
        return sum(model.run(feeds[i])["y"].tobytes() == serial[i] for i in choices)

    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(right_answers, range(8))) == 10_000


@pytest.mark.parametrize("threads", [1, 2])
def test_no_more_threads_compute_than_there_are_cores(threads):
    net, cores = Net(), usable_cpus()
    content = net.build(y=net.MatMul(net.input("x", [256, 256]), floats(256, 256)))
    model, x, words = ulna.load(content, threads=min(threads, cores)), floats(256, 256), shared_pool()._words
    expected, seen = model.run(x)["y"].tobytes(), set()
    with ThreadPoolExecutor(cores + 6) as callers:
        runs = [callers.submit(lambda: model.run(x)["y"].tobytes() == expected) for _ in range(60 * (cores + 6))]
        while not threading.Event().wait(1e-4) and not runs[-1].done():
            seen.add((int(words[PoolField.BUSY]), bool(words[PoolField.QUEUED])))
    assert all(run.result() for run in runs)
    assert max(seen) == (cores, True)
    assert not words[[PoolField.BUSY, PoolField.QUEUED, PoolField.TAKEN]].any()


def test_submitted_runs_give_their_answers_though_the_feed_is_reused(backend):
    model, frame, futures = backend.load(dense()), np.empty((2, 16), np.float32), []
    for seed in range(100):
        frame[...] = floats(2, 16, seed=seed)
        futures.append(model.submit(frame))
    for seed, future in enumerate(futures):
        assert_close(future.result()["y"], dense_of(floats(2, 16, seed=seed)))


def test_a_submitted_run_takes_the_options_of_any_other():
    model, mine = ulna.load(dense()), np.empty((2, 8), np.float32)
    assert model.submit(X, out={"y": mine}).result()["y"] is mine
    assert_close(model.submit(X, on_device=True).result()["y"].numpy(), mine)


def test_the_faults_of_a_run_come_out_of_its_future_and_use_up_no_place():
    model = ulna.load(dense())
    for _ in range(300):
        for future in (model.submit(X[0]), model.submit(X, out={"z": X})):
            assert isinstance(future.exception(), ulna.InputError)


class Held:
    """A model whose runs do not end until `go` is set."""

    def __init__(self):
        self.go = threading.Event()
        self.model = ulna.load(dense(), threads=usable_cpus(), debug=lambda *_: self.go.wait())
        self.futures = [self.model.submit(X) for _ in range(2 + MOST_WAITING)]


def test_submit_waits_while_the_queue_is_full():
    held = Held()
    with ThreadPoolExecutor(1) as caller:
        one_more = caller.submit(held.model.submit, X)
        try:
            with pytest.raises(TimeoutError):
                one_more.result(0.2)
            assert held.futures[-1].cancel()
            assert not one_more.result(60).done()
        finally:
            held.go.set()
    assert_close(one_more.result().result()["y"], dense_of(X))


def test_callbacks_may_submit_to_a_full_queue():
    held, later, count = Held(), [], threading.Semaphore(0)
    for future in held.futures:
        future.add_done_callback(lambda _: (later.extend(held.model.submit(X) for _ in range(3)), count.release()))
    held.go.set()
    assert all(count.acquire(timeout=60) for _ in held.futures)
    assert [each.exception(60) for each in later] == [None] * 3 * len(held.futures)


def test_closing_waits_for_the_submitted_runs():
    with ulna.load(counter()) as model:
        futures = [model.submit(goal) for goal in range(300, 310)]
    assert [future.result(0)["total"] for future in futures] == list(range(300, 310))
