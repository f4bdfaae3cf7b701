"""Run benchmarks beside their peers, and print Markdown tables.

python -m benchmarks [SUITE ...] [--data FOLDER] [--broker HOST:PORT]
"""

import argparse
import importlib
import os
import platform
from importlib import metadata
from pathlib import Path

SUITES = (
    "library",
    "streaming",
    "formats",
    "latency",
    "http_port",
    "commands",
    "features",
    "growth",
    "feedback",
    "quality",
    "accuracy",
    "drift",
    "tenants",
    "reviews",
    "suspects",
    "defaults",
)
PACKAGES = ("numba", "numpy", "scikit-learn", "river", "chdb-core", "kafka-python", "confluent-kafka")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; by default all")
    parser.add_argument("--data", default=os.environ.get("STREAM_NB_DATA"), help="see docs/benchmarks.md")
    parser.add_argument("--broker", help="a broker on which topics may be created; by default a private one")
    options = parser.parse_args()
    if not options.data or set(options.suites) - set(SUITES):
        parser.error("give --data or STREAM_NB_DATA, and only known suites")
    os.environ["STREAM_NB_DATA"] = str(Path(options.data).absolute())
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")  # Before NumPy is imported.
    installed = {package.name.replace("_", "-"): package.version for package in metadata.distributions()}
    versions = ", ".join(f"{name} {installed.get(name, 'absent')}" for name in PACKAGES)
    print(f"Python {platform.python_version()} on {os.cpu_count()} cores; {versions}")
    for suite in options.suites or SUITES:
        print(f"\n## {suite}", flush=True)
        importlib.import_module(f"benchmarks.{suite}").run(options)


if __name__ == "__main__":
    main()
