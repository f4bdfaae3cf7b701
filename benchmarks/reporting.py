"""Timing, and Markdown tables."""

import statistics
import time


def timed(*calls, rounds=7):
    """The median seconds of each call. They take turns, so a busy moment costs all of them alike."""
    times = [[] for _ in calls]
    for _ in range(rounds + 1):
        for call, spent in zip(calls, times, strict=True):
            began = time.perf_counter()
            call()
            spent.append(time.perf_counter() - began)
    return [statistics.median(spent[1:]) for spent in times]


def rate(per_second):
    if per_second >= 1e6:
        return f"{per_second / 1e6:.2f}M/s"
    return f"{per_second / 1e3:.{0 if per_second >= 1e5 else 1}f}k/s"


def header(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells):
    print(
        "| "
        + " | ".join(f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in cells)
        + " |",
        flush=True,
    )
