"""Calls that are joined into batches."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cxr_daemon.batcher import Batcher
from tests.support.waiting import until


def test_each_caller_gets_its_own_answer_and_batches_never_overlap():
    running = threading.Lock()

    def square(numbers):
        assert running.acquire(blocking=False)
        threading.Event().wait(0.0001)
        running.release()
        return [number**2 for number in numbers]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(Batcher(square).call, range(2000))) == [number**2 for number in range(2000)]


def test_what_piles_up_is_one_batch_whose_error_reaches_all_its_callers_and_no_others():
    go, sizes = threading.Event(), []

    def work(items):
        sizes.append(len(items))
        go.wait()
        if "bad" in items:
            raise ValueError("bad")
        return items

    batcher = Batcher(work)
    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(batcher.call, "first")
        until(lambda: sizes)
        later = [pool.submit(batcher.call, item) for item in ("a", "bad", "b")]
        until(lambda: len(batcher._waiting) == 3)
        go.set()
    assert (first.result(), batcher.call("last"), sizes) == ("first", "last", [1, 3, 1])
    for call in later:
        with pytest.raises(ValueError, match="bad"):
            call.result()
