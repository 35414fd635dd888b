"""The script runs in a process of its own, since its flags share names with the harness's."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

# Writes the raw page as ncu 2025.3 does. The last dot has no launch, and the first has two.
FAKE_NCU = """
import csv, json, sys

def option(name):
    return sys.argv[sys.argv.index(name) + 1]

assert option("--clock-control") == "none"
counters = option("--metrics").split(",")
with open(option("--log-file"), "w") as log:
    log.write("==PROF== Connected to process 1\\n")
    rows = csv.writer(log, quoting=csv.QUOTE_ALL)
    rows.writerows([["ID", "Kernel Name", *counters], [""] * (2 + len(counters))])
    for index, value in enumerate(["1,000", "234", "7"]):
        rows.writerow([index, f"dotopt_{index}", *[value] * (len(counters) - 1), "n/a"])
print(json.dumps([dict(m=16, order="[K,N]", swizzle=n == 2, launches=n) for n in (2, 1, 0)]))
"""


def run(*arguments, **environment):
    command = [sys.executable, "-m", "benchmarks.bank_conflicts", *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, check=False
    )


def test_launches_are_shared_out_among_the_dots(tmp_path):
    (tmp_path / "ncu").write_text(f"#!{sys.executable}\n{FAKE_NCU}")
    (tmp_path / "ncu").chmod(0o755)
    assert run(f"--out={tmp_path}", PATH=str(tmp_path)).returncode == 0
    lines = (tmp_path / "bank_conflicts.md").read_text().splitlines()
    rows = [[cell.strip() for cell in line.split("|")] for line in lines if line.startswith("| 16")]
    assert [(*row[3:5], *row[-3:-1]) for row in rows] == [
        ("on", "1,234", "n/a", "dotopt_0, dotopt_1"),
        ("off", "7", "n/a", "dotopt_2"),
        ("off", "n/a", "n/a", "not fused"),
    ]


def test_a_missing_profiler_is_named(tmp_path):
    assert "ncu is not on the PATH" in run(f"--out={tmp_path}", PATH=str(tmp_path)).stderr


def test_the_child_runs_each_order_with_and_without_the_swizzle():
    dots = json.loads(run("--child", "--k=128", "--n=64").stdout)
    assert [(dot["order"], dot["swizzle"]) for dot in dots] == [
        (order, swizzle) for order in ("[K,N]", "[N,K]") for swizzle in (True, False)
    ]
