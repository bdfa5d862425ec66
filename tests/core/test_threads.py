from threadpoolctl import threadpool_info, threadpool_limits

from bayesdec_cli.core.threads import one_thread


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_analyses_give_the_caller_its_threads_back(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        first, second = one_thread(), one_thread()
        first.__enter__()
        second.__enter__()
        during = blas_threads()
        first.__exit__(None, None, None)
        second.__exit__(None, None, None)
        assert blas_threads() == before
    # Apple's BLAS has no setting, and is not listed.
    assert 1 in during or not before
