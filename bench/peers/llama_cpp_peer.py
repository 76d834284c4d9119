"""Time llama.cpp with its llama-batched-bench, which makes up prompts, all of one length."""

import argparse
import math
import re

from conversion import call
from llama_cpp_build import MOST_SEQUENCES, described, gguf_file, new_parser, outcome, program
from protocol import Answer, Rows, read_rows, serve, trial

DEFAULT_CHUNKS = (2048, 512)  # its -b and -ub
ATTEMPTS = 5
TRIAL_STEPS, TRIAL_PROMPT_TOKENS = 6, 512


def time_batches(
    args: argparse.Namespace, sizes: list[int], prompt: int, steps: int, *flags: object
) -> list[tuple[float, float]]:
    """Return each batch's seconds for its prompts, and for its decoding steps."""
    context = max(sizes) * math.ceil((prompt + steps + 1) / 256) * 256
    command = (
        *(program(args), "-m", gguf_file(args), "-t", args.threads, "-tb", args.threads),
        *("-ngl", 0, "-dev", "none", "-c", context, "--output-format", "jsonl", *flags),
        *("-npp", prompt, "-ntg", steps, "-npl", ",".join(map(str, sizes))),
    )
    # It does not wait for its logging thread as it exits, so now and then its last line is lost.
    for _ in range(ATTEMPTS):
        said = call(*command)
        # With no steps a speed is nan, so the lines are not JSON.
        line = rf'"pp": {prompt}, "tg": {steps}, "pl": (\d+),.*"t_pp": ([\d.]+),.*"t_tg": ([\d.]+),'
        found = re.findall(line, said)
        if [int(size) for size, _, _ in found] == sizes:
            return [(float(prefill), float(decode)) for _, prefill, decode in found]
    raise SystemExit(f"{said}\nllama-batched-bench did not report the batches {sizes}")


def shape(args: argparse.Namespace, rows: Rows) -> tuple[int, int]:
    """Return a row's prompt length and decoding steps. Its prompt gives it its first token."""
    return math.ceil(sum(map(len, rows)) / len(rows)), max(args.max_tokens - 1, 0)


def best_size(args: argparse.Namespace, rows: Rows, attention: str) -> tuple[float, int]:
    """Return the least seconds in which all the rows should decode, and the batch size for it."""
    prompt, steps = shape(args, rows)
    sizes = sorted({min(size, MOST_SEQUENCES) for size in args.batch_size})
    if steps == 0:
        return 0, next((size for size in sizes if size * prompt >= DEFAULT_CHUNKS[0]), sizes[-1])
    flags = ("-fa", attention)
    try:
        # One prompt, copied to every sequence, reaches the mean context at little cost.
        timings = time_batches(args, sizes, prompt + steps // 2, TRIAL_STEPS, *flags, "-pps")
    except SystemExit:
        # The copy takes a token back, which a recurrence cannot. Context costs such a model little.
        timings = time_batches(args, sizes, TRIAL_STEPS, TRIAL_STEPS, *flags)
    return min(
        (decode / TRIAL_STEPS * steps * math.ceil(len(rows) / size), size)
        for size, (_, decode) in zip(sizes, timings, strict=True)
    )


def search(args: argparse.Namespace) -> Answer:
    rows, trials = read_rows(args.input), []
    prompt, _ = shape(args, rows)
    for attention in ("on", "off"):
        decode, size = best_size(args, rows, attention)
        # A chunk of whole prompts is not split further for their differing lengths.
        whole = {min(math.ceil(n / prompt), size) * prompt for n in (256, 512, 1024)}
        for chunk, micro in [DEFAULT_CHUNKS, *((n, n) for n in sorted(whole))]:
            sample = min(math.ceil(max(chunk, TRIAL_PROMPT_TOKENS) / prompt), size)
            flags = ("-fa", attention, "-b", chunk, "-ub", micro)
            [(prefill, _)] = time_batches(args, [sample], prompt, 0, *flags)
            seconds = prefill / sample * len(rows) + decode
            trials.append(trial(rows, args.max_tokens, seconds, "--batch-size", size, *flags))
    return {"trials": trials}


def run(args: argparse.Namespace) -> Answer:
    rows = read_rows(args.input)
    prompt, steps = shape(args, rows)
    size = args.batch_size[0]
    sizes = [min(size, len(rows) - i) for i in range(0, len(rows), size)]
    timings = time_batches(args, sizes, prompt, steps, "-fa", args.fa, "-b", args.b, "-ub", args.ub)
    seconds = sum(map(sum, timings))
    return outcome(args, seconds, sum(sizes) * prompt, sum(sizes) * args.max_tokens)


if __name__ == "__main__":
    parser = new_parser(__doc__)
    for flag in ("-b", "-ub"):
        parser.add_argument(flag, help="as llama.cpp takes it")
    serve(parser, described, search, run)
