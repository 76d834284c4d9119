"""Time llama.cpp on the real rows, with their common prefix computed once."""

import argparse
import functools
import itertools
import os
import re
import shutil
import subprocess
from pathlib import Path

from conversion import call
from llama_cpp_build import (
    MOST_SEQUENCES,
    described,
    gguf_file,
    libraries,
    new_parser,
    outcome,
)
from protocol import Answer, Rows, climb, read_rows, serve

SOURCE = Path(__file__).with_name("llama_cpp_sharing.c")
# Beside the scripts, so that it lasts as long as one benchmark and its build of llama.cpp.
DRIVER = SOURCE.with_suffix("")
TRIAL_ROWS = 8


def describe(args: argparse.Namespace) -> Answer:
    cache = args.build / "CMakeCache.txt"
    source = cache.is_file() and re.search(r"CMAKE_HOME_DIRECTORY:\w+=(.*)", cache.read_text())
    folder = libraries(args).resolve()
    if not source or not any(folder.glob("libllama.*")) or not shutil.which("cc"):
        return {"missing": "it needs cc, and a build with shared libraries that has its source"}
    # The driver rewinds each slot to the prefix, which a recurrent layer does not allow.
    answer = described(args, model_types=("llama",))
    if "versions" in answer:
        try:
            call(
                *("cc", "-O2", SOURCE, "-o", DRIVER, f"-I{source[1]}/include"),
                *(f"-I{source[1]}/ggml/include", f"-L{folder}", f"-Wl,-rpath,{folder}"),
                *("-lllama", "-lggml-base", "-lggml-cpu"),
            )
        except SystemExit as failure:
            return {"missing": f"its driver does not compile with this llama.cpp: {failure}"}
    return answer


def split(rows: Rows) -> tuple[list[int], Rows]:
    """Return the common prefix and the rests, of which none is empty, sorted by length."""
    prefix = list(os.path.commonprefix([row[:-1] for row in rows]))
    return prefix, sorted((row[len(prefix) :] for row in rows), key=len, reverse=True)


def drive(
    args: argparse.Namespace, prefix: list[int], rests: Rows, *settings: object
) -> tuple[float, float, int]:
    """Return the seconds up to the end of the first batch, those after, and the tokens generated."""
    command = map(str, (DRIVER, gguf_file(args), args.threads, args.max_tokens, *settings))
    text = "\n".join(" ".join(map(str, [len(row), *row])) for row in [prefix, *rests])
    done = subprocess.run(list(command), input=text.encode(), capture_output=True)
    if done.returncode != 0:
        raise SystemExit(done.stderr.decode(errors="replace"))
    once, others, picked = done.stdout.split()[-3:]
    return float(once), float(others), int(picked)


def estimate(args: argparse.Namespace, rows: Rows, attention: str, cache: str, size: int) -> float:
    """Run the first batch, and scale the seconds of rows of middling length up to the others'."""
    prefix, rests = split(rows)
    later, count = rests[size:], size * max(TRIAL_ROWS // size, 1)
    sample = later[max(len(later) - count, 0) // 2 :][:count]
    once, others, _ = drive(args, prefix, rests[:size] + sample, size, attention, cache)
    return once + others * sum(map(len, later)) / max(sum(map(len, sample)), 1)


def search(args: argparse.Namespace) -> Answer:
    rows, trials = read_rows(args.input), []
    sizes = sorted({min(size, MOST_SEQUENCES) for size in args.batch_size})
    for attention, cache in itertools.product(("on", "off"), ("unified", "split")):
        seconds = functools.partial(estimate, args, rows, attention, cache)
        trials += climb(rows, args.max_tokens, sizes, seconds, "-fa", attention, "--cache", cache)
    return {"trials": trials}


def run(args: argparse.Namespace) -> Answer:
    rows = read_rows(args.input)
    once, others, picked = drive(args, *split(rows), args.batch_size[0], args.fa, args.cache)
    return outcome(args, once + others, sum(map(len, rows)), picked)


if __name__ == "__main__":
    parser = new_parser(__doc__)
    parser.add_argument("--cache", help="unified: the slots share the prefix's cells; or split")
    serve(parser, describe, search, run)
