"""The in-memory cache: its budget, contention, and what a write drops."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import embedbank as eb
from embedbank.storage.memory_cache import MemoryCache


def test_the_least_recently_used_value_goes_when_the_budget_is_full():
    cache = MemoryCache(budget=100)
    for key in "abcd":
        cache.put(key, key.upper(), 25)
    cache.find("a")
    cache.get("e", lambda: "E", lambda value: 25)
    assert [cache.find(key) for key in "abcde"] == ["A", None, "C", "D", "E"]
    cache.put("e", "smaller", 5)
    cache.discard("a")
    assert cache.size == 55


def test_a_value_over_the_budget_stays_beside_small_ones():
    cache = MemoryCache(budget=100)
    cache.put("small", 1, 10)
    cache.put("huge", 2, 1000)
    cache.put("later", 3, 10)
    assert [cache.find(key) for key in ("small", "huge", "later")] == [1, 2, 3]


def test_threads_that_ask_together_share_one_call():
    cache = MemoryCache()
    asking = threading.Semaphore(0)
    calls = []

    def make():
        calls.append(1)
        for _ in range(8):
            assert asking.acquire(timeout=30)
        return object()

    def ask(_):
        asking.release()
        return cache.get("key", make)

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(ask, range(8)))) == 1
    assert len(calls) == 1


def test_none_is_kept_and_an_exception_is_not():
    cache = MemoryCache()
    with pytest.raises(ZeroDivisionError):
        cache.get("key", lambda: 1 / 0)
    assert cache.get("key", lambda: None) is None
    assert cache.get("key", lambda: "made again") is None


def test_a_write_through_another_handle_drops_only_what_was_read_from_the_catalog(store):
    store.memory_cache.put("lasting", 1, 10)
    store.until_next_write().put("dated", 2, 1000)
    assert store.until_next_write().find("dated") == 2
    size = store.memory_cache.size
    eb.Store(store.root).add_team("ads")
    assert store.until_next_write().find("dated") is None
    assert store.memory_cache.find("lasting") == 1
    assert store.memory_cache.size == size - 1000
