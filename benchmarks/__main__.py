"""Measure the figures of docs/results.md. With no name, list the benchmarks and their parts.

SEEDS=3 sets the number of seeds, and FIRST_SEED=100 picks those on which settings may be chosen.
"""

import argparse
import ast
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
NOT_IN_ALL = ("tune",)  # it rewrites a file of the package
ONE_CORE = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LOKY_MAX_CPU_COUNT"), "1")


def read(script):
    """Its summary, and that of each part that it passes to `run_chosen`. Nothing is imported."""
    tree = ast.parse(script.read_text("utf-8"))
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    parts = {
        part.id: ast.get_docstring(functions[part.id]).splitlines()[0]
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "run_chosen"
        for part in node.args
    }
    return ast.get_docstring(tree).splitlines()[0], parts


def command(name):
    script, *part = name.split(".")
    return [sys.executable, "-u", HERE / f"{script}.py", *part]


def runs_in_full(name):
    print(f"\n== {name}", flush=True)
    return subprocess.run(command(name)).returncode == 0


def runs_quickly(name):
    env = os.environ | ONE_CORE | {"QUICK": "1"}
    done = subprocess.run(
        command(name), env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8"
    )
    print(f"\n== {name}\n{done.stdout}", end="", flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="a benchmark, a part as in safety.wild, or all"
    )
    parser.add_argument(
        "--quick", action="store_true", help="only check that they run: the figures mean nothing"
    )
    arguments = parser.parse_args()

    scripts, listed = [], {}
    for script in sorted(HERE.glob("*.py")):
        summary, parts = read(script)
        if parts:
            scripts.append(script.stem)
            listed[script.stem] = summary
            listed |= {f"{script.stem}.{part}": text for part, text in parts.items()}

    names = arguments.names or scripts * arguments.quick
    if names == ["all"]:
        names = [name for name in scripts if name not in NOT_IN_ALL]
    if unknown := [name for name in names if name not in listed]:
        parser.error(f"there is no {unknown[0]!r}. Give no name to see those that there are")
    if not names:
        for name, text in listed.items():
            print(f"  {name:26}{text}" if "." in name else f"\n{name:28}{text}")
        return None

    # Full runs take turns, so that none disturbs another's timings.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        ran = list(pool.map(runs_quickly, names) if arguments.quick else map(runs_in_full, names))
    failed = [name for name, fine in zip(names, ran, strict=True) if not fine]
    return f"\nFailed: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
