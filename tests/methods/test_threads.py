import contextlib
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info, threadpool_limits

from dsub_dask.methods.threads import one_blas_thread


def limits():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_last_of_overlapping_threads_lifts_the_limit_and_gives_it_back():
    first, second = contextlib.ExitStack(), contextlib.ExitStack()
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b:
        a.submit(first.enter_context, one_blas_thread()).result()
        b.submit(second.enter_context, one_blas_thread()).result()
        a.submit(first.close).result()
        assert b.submit(limits).result() == {1}
        b.submit(second.close).result()
        assert limits() == {2}
        with threadpool_limits(1, "blas"):
            assert limits() == {1}
