"""What every peer has in common: its arguments, its rows and its answers.

The harness calls a peer with a verb, and reads one JSON object from the last line that it prints:

describe  {"versions": {...}}, or {"missing": "what is missing, and how to get it"}
search    {"trials": [{"settings": [flags for run], "tokens_per_second": an estimate}, ...]}
run       {"seconds", "prompt_tokens", "output_tokens", "peak_rss_bytes", "operands", "kernels"}
"""

import argparse
import importlib.metadata
import json
import os
import platform
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Both libraries report their use to their makers unless told not to. Every peer imports this module
# before any library, and the processes that it starts inherit the settings.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

Answer = dict[str, Any]
Rows = list[list[int]]
Verb = Callable[[argparse.Namespace], Answer]

TORCH_OPERANDS = {"float32": "f32", "bfloat16": "bf16"}
# A search ends after two sizes in a row that do not beat the best by this factor.
GAIN = 1.02


def serve(parser: argparse.ArgumentParser, describe: Verb, search: Verb, run: Verb) -> None:
    verbs = {"describe": describe, "search": search, "run": run}
    parser.add_argument("verb", choices=verbs)
    parser.add_argument("--model", type=Path, required=True, help="a folder, or a GGUF file")
    parser.add_argument("--scratch-dir", type=Path, required=True, help="outlasts a benchmark")
    parser.add_argument("--input", type=Path, help='JSON Lines of {"ids": [...]}')
    parser.add_argument(
        "--max-tokens", type=int, help="every row gets this many; 0 scores or embeds it"
    )
    parser.add_argument("--threads", type=int)
    parser.add_argument("--batch-size", type=int, nargs="+", help="search takes several, rising")
    args = parser.parse_args()
    print(json.dumps(verbs[args.verb](args)))


def installed(*packages: str) -> Answer:
    """Answer describe without importing anything, which would take seconds."""
    try:
        versions = {name: importlib.metadata.version(name) for name in packages}
    except importlib.metadata.PackageNotFoundError as error:
        return {
            "missing": f"{sys.executable} has no {error.name}: run `pip install {' '.join(packages)}`"
            " or `make bench-peers`, and pass that Python as --python"
        }
    return {"versions": {"python": platform.python_version(), **versions}}


def read_rows(path: Path) -> Rows:
    return [json.loads(line)["ids"] for line in path.read_text().splitlines()]


def batches_of(rows: Rows, size: int) -> list[Rows]:
    # Neighbours of like length waste the least on padding.
    rows = sorted(rows, key=len, reverse=True)
    return [rows[i : i + size] for i in range(0, len(rows), size)]


def padded(batch: Rows) -> int:
    return len(batch) * max(map(len, batch))


def trial(rows: Rows, max_tokens: int, seconds: float, *settings: object) -> Answer:
    """Describe settings under which all the rows should take that many seconds."""
    tokens = sum(map(len, rows)) + len(rows) * max_tokens
    return {"settings": [str(s) for s in settings], "tokens_per_second": tokens / seconds}


def climb(
    rows: Rows, max_tokens: int, sizes: list[int], seconds: Callable[[int], float], *others: object
) -> list[Answer]:
    """Try rising batch sizes, beside the other settings, for as long as they gain."""
    trials, best, misses = [], float("inf"), 0
    for size in sizes:
        estimate = seconds(size)
        trials.append(trial(rows, max_tokens, estimate, "--batch-size", size, *others))
        best, misses = min(best, estimate), 0 if estimate * GAIN < best else misses + 1
        if misses == 2:
            break
    return trials


def peak_rss_bytes(of_children: bool = False) -> int:
    # Linux's getrusage starts from the peak of the program that started this one.
    if sys.platform == "linux" and not of_children:
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10
    usage = resource.getrusage(resource.RUSAGE_CHILDREN if of_children else resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
