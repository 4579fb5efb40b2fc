"""What checking and encoding cost: `python -m benchmarks.inputs [--big-file GB]`. Times are the best of several."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import indexspan as ix
from benchmarks.harness import best
from validation.harness import print_table

EXAMPLE = Path(__file__).parents[1] / "examples" / "diabetes.csv"
# Linux reports the command's peak memory here; the figure in getrusage starts from that of its parent.
MEASURED = """
import atexit, sys
from indexspan.cli import main
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr))
main()
"""


def run(*arguments):
    return subprocess.run([sys.executable, "-c", MEASURED, *arguments], capture_output=True, text=True, check=True)


def overheads():
    random = np.random.default_rng(0)
    x = random.normal(size=(1_000_000, 10))
    y = np.sin(x[:, :4].sum(axis=1) / 2) + random.normal(scale=0.5, size=len(x))
    frame = pd.DataFrame(x, columns=list("abcdefghij"))
    whole = frame.assign(y=y)
    arrays = best(lambda: ix.SingleIndexRegressor().fit(x, y), 3)
    for name, fit in [
        ("frame", lambda: ix.SingleIndexRegressor().fit(frame, y)),
        ("formula", lambda: ix.fit("y ~ .", whole)),
    ]:
        yield (
            f"single index, 1,000,000 × 10: {name} over arrays ({arrays:.2f} s)",
            f"{best(fit, 3) / arrays:.2f}",
            "1.5",
        )
    yield "indexspan --help", f"{best(lambda: run('--help')):.2f} s", "0.3 s"
    yield "indexspan fit, 442 rows", f"{best(lambda: run('fit', EXAMPLE, 'target ~ age + bmi + bp + s5')):.2f} s", "3 s"
    yield "the same, on the first run", f"{first_run():.1f} s", "30 s"


def first_run():
    """A small fit with nothing compiled yet."""
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        start = time.perf_counter()
        run("fit", EXAMPLE, "target ~ age + bmi + bp + s5")
        return time.perf_counter() - start


def block(seed, groups):
    random = np.random.default_rng(seed)
    x = random.normal(size=(20_000, 20))
    group = random.choice(groups, len(x))
    y = np.outer(x[:, :3].sum(axis=1) + (group == "a"), np.linspace(1, 2, 20)) + random.normal(size=x.shape)
    return pd.DataFrame(np.hstack([x, y]), columns=[f"{c}{j}" for c in "xy" for j in range(20)]).assign(group=group)


def big_files(gigabytes):
    """One block of rows many times, and then one with a new baseline level. Frequencies give the exact answer."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    common, last = block(0, ["b", "c"]), block(1, ["a", "b"])
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("csv", "parquet"):
            path = Path(folder, f"big.{suffix}")
            if suffix == "csv":
                text = common.to_csv(index=False, header=False)
                copies = round(gigabytes * 1e9 / len(text))
                with path.open("w") as file:
                    file.writelines([",".join(common) + "\n", *[text] * copies, last.to_csv(index=False, header=False)])
            else:
                rows = pa.concat_tables([pa.table(common)] * 50)
                copies = 50 * max(1, round(gigabytes * 1e9 / rows.nbytes))
                with pq.ParquetWriter(path, rows.schema, use_dictionary=False) as writer:
                    for table in [*[rows] * (copies // 50), pa.table(last)]:
                        writer.write_table(table)
            start = time.perf_counter()
            result = run("fit", path, "y* ~ .", "--json")
            seconds, size = time.perf_counter() - start, path.stat().st_size
            path.unlink()
            frequencies = np.repeat([copies, 1], len(common))
            exact = ix.fit("y* ~ .", pd.concat([common, last]), frequencies=frequencies).components_
            gap = np.abs(np.array(json.loads(result.stdout)["components"]) - exact).max()
            peak = int(result.stderr.split()[-1]) * 1024 / 1e6
            work = f"response reduction, {size / 1e9:.1f} GB of {suffix} ({seconds:.0f} s)"
            yield f"{work}: peak memory", f"{peak:.0f} MB", "500 MB"
            yield f"{work}: gap to the fit in memory", f"{gap:.0e}", "1e-9"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--big-file", type=float, metavar="GB", help="stream temporary files of this size instead")
    size = parser.parse_args().big_file
    print_table(
        "Files, frames and the command.", ["work", "measured", "at most"], big_files(size) if size else overheads()
    )


if __name__ == "__main__":
    main()
