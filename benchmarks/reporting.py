"""Timing, and Markdown tables."""

import statistics
import time


def timed(*calls, seconds=2.5):
    """The median seconds of each call. They take turns, so a busy moment costs all of them alike.

    There are as many rounds as fit in the time, up to 25. The first call is warmed up beforehand.
    """
    calls[0]()
    times, deadline = [[] for _ in calls], time.perf_counter() + seconds
    while not times[0] or (time.perf_counter() < deadline and len(times[0]) < 25):
        for call, spent in zip(calls, times, strict=True):
            began = time.perf_counter()
            call()
            spent.append(time.perf_counter() - began)
    return [statistics.median(spent) for spent in times]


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
        "| " + " | ".join(f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
