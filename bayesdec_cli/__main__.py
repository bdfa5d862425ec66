"""The `bayesdec` process."""

import gc
import os
import sys


def main() -> None:
    # Idle BLAS threads spin for longer than a small problem takes, and our products are small.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Files become many small objects without cycles; scanning them again and again is waste.
    gc.set_threshold(20_000_000, 50, 100)
    # A closed stream is None. Messages may be dropped, but a lost result must be an error, which
    # writing to a read-only descriptor gives.
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    from bayesdec_cli.cli.console import INTERRUPTED
    from bayesdec_cli.cli.group import bayesdec

    try:
        bayesdec(prog_name="bayesdec")
    except SystemExit as end:
        if end.code == INTERRUPTED:
            # An ordinary exit would wait for a solver's thread to notice that it was cancelled.
            os._exit(INTERRUPTED)
        raise
    finally:
        # The last collection, at exit, would only scan what is about to be dropped.
        gc.freeze()


if __name__ == "__main__":
    main()
