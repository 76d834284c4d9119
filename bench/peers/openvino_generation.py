"""Time OpenVINO GenAI's ContinuousBatchingPipeline at greedy generation from token ids."""

import argparse
import math
import time
from typing import Any

from openvino_model import arithmetic, exported, operands, properties
from protocol import Answer, Rows, peak_rss_bytes, read_rows, trial

# These are the settings that the search tries, one after another. It starts from the first of each.
CHOICES: dict[str, tuple[Any, ...]] = {
    "prefix_caching": ("off", "on"),
    "max_num_batched_tokens": (1024, 256, 4096, 16384),
    "dynamic_split_fuse": ("on", "off"),
    "kv_cache_precision": ("f16", "u8", "f32"),
    "num_assistant_tokens": (0, 3),  # Prompt lookup guesses this many tokens at a time.
}
BLOCK_TOKENS = 32  # A block of its KV cache holds this many on a processor.
# A trial runs the first rows to their ends: two, or as many as fill its widest step.
TRIAL_TOKENS = max(CHOICES["max_num_batched_tokens"])


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def open_pipeline(args: argparse.Namespace, rows: Rows) -> Any:
    import openvino_genai

    longest = max(map(len, rows)) + args.max_tokens + args.num_assistant_tokens
    scheduler = openvino_genai.SchedulerConfig()
    scheduler.max_num_seqs = args.batch_size[-1]
    scheduler.max_num_batched_tokens = args.max_num_batched_tokens
    scheduler.dynamic_split_fuse = args.dynamic_split_fuse == "on"
    scheduler.enable_prefix_caching = args.prefix_caching == "on"
    # A cache of its final size is never grown, and no row is preempted.
    scheduler.num_kv_blocks = scheduler.max_num_seqs * (math.ceil(longest / BLOCK_TOKENS) + 1)
    options = properties(args) | {"KV_CACHE_PRECISION": args.kv_cache_precision}
    if args.num_assistant_tokens:
        options["prompt_lookup"] = True
    folder = exported(args, "text-generation-with-past")
    return openvino_genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", options)


def generation_config(args: argparse.Namespace, pipeline: Any) -> Any:
    import openvino_genai

    config = openvino_genai.GenerationConfig()
    config.max_new_tokens = args.max_tokens
    config.ignore_eos = not args.stop_at_eos
    if args.stop_at_eos:
        config.stop_token_ids = pipeline.get_config().stop_token_ids
    if args.schema:
        schema = args.schema.read_text()
        config.structured_output_config = openvino_genai.StructuredOutputConfig(json_schema=schema)
    if args.num_assistant_tokens:
        config.num_assistant_tokens, config.max_ngram_size = args.num_assistant_tokens, 3
    return config


def generate(args: argparse.Namespace, rows: Rows) -> tuple[float, int]:
    """Return the seconds that the rows took, and the number of tokens in their outputs."""
    import numpy
    import openvino

    pipeline = open_pipeline(args, rows)
    config = generation_config(args, pipeline)

    def add(number: int, row: list[int]) -> Any:
        ids = openvino.Tensor(numpy.array([row], dtype=numpy.int64))
        return pipeline.add_request(number, ids, config)

    def finish() -> None:
        while pipeline.has_non_finished_requests():
            pipeline.step()

    # The first steps read the mapped weights and compile kernels, which is start-up.
    config.max_new_tokens = 2
    warm_up = add(len(rows), [0] * 8)
    finish()
    warm_up.read_all()
    config.max_new_tokens = args.max_tokens

    started = time.perf_counter()
    handles = [add(0, rows[0])]
    # A row finds a prefix in the cache only if it is there when the row is added.
    while args.prefix_caching == "on" and not handles[0].can_read():
        pipeline.step()
    handles += [add(number, row) for number, row in enumerate(rows[1:], 1)]
    finish()
    tokens = sum(len(output.generated_ids) for handle in handles for output in handle.read_all())
    return time.perf_counter() - started, tokens


def worth_trying(args: argparse.Namespace, rows: Rows) -> bool:
    shares_prefix = len(rows) > 1 and len({tuple(row[:8]) for row in rows}) < len(rows)
    if args.prefix_caching == "on" and not shares_prefix:
        return False
    # Without dynamic_split_fuse, a prompt must fit in one step.
    if args.dynamic_split_fuse == "off" and max(map(len, rows)) > args.max_num_batched_tokens:
        return False
    # Its attention in 16 bits refuses a cache of 32.
    if args.kv_cache_precision == "f32" and operands(args) != "f32":
        return False
    # Like Sluice, it guesses only at outputs that end by themselves.
    return bool(args.stop_at_eos or not args.num_assistant_tokens)


def search(args: argparse.Namespace) -> Answer:
    rows, trials = read_rows(args.input), []
    row_tokens = sum(map(len, rows)) / len(rows) + args.max_tokens
    sample = rows[: max(int(TRIAL_TOKENS / row_tokens), 2)]
    best, least = {setting: values[0] for setting, values in CHOICES.items()}, math.inf
    changes = [{setting: value} for setting, values in CHOICES.items() for value in values[1:]]
    for change in [{}, *changes]:
        settings = best | change
        tried = argparse.Namespace(**vars(args) | settings)
        if not worth_trying(tried, rows):
            continue
        seconds, tokens = generate(tried, sample)
        words = [word for setting, value in settings.items() for word in (flag(setting), value)]
        size = ("--batch-size", args.batch_size[-1])
        trials.append(trial(sample, tokens // len(sample), seconds, *size, *words))
        if seconds < least:
            best, least = settings, seconds
    return {"trials": trials}


def run(args: argparse.Namespace) -> Answer:
    rows = read_rows(args.input)
    seconds, tokens = generate(args, rows)
    return arithmetic(args) | {
        "seconds": seconds,
        "prompt_tokens": sum(map(len, rows)),
        "output_tokens": tokens,
        "peak_rss_bytes": peak_rss_bytes(),
    }
