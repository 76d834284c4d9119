"""Search and time a peer that embeds, given its function from rows to their embeddings."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from protocol import Answer, Rows, batches_of, climb, padded, peak_rss_bytes

# It is given the rows and a batch size.
Encode = Callable[[Rows, int], Sequence[Any]]

# A trial takes at least this many neighbours from among the long, the middling and the short rows.
TRIAL_ROWS, TRIAL_PLACES = 32, (1 / 6, 1 / 2, 5 / 6)


def padded_batch(batch: Rows) -> tuple[Rows, Rows]:
    """Return ids and an attention mask."""
    width = max(map(len, batch))
    return (
        [row + [0] * (width - len(row)) for row in batch],
        [[1] * len(row) + [0] * (width - len(row)) for row in batch],
    )


def graph_inputs(batch: Rows) -> dict[str, Any]:
    """Return the arrays that an exported encoder may take."""
    import numpy

    ids, mask = (numpy.array(rows, dtype=numpy.int64) for rows in padded_batch(batch))
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": numpy.zeros_like(ids)}


def pooled(states: Any, mask: Any) -> Any:
    """Return each row's mean state, normalised. That makes a sum as good as the mean."""
    import numpy

    sums = (mask[:, None, :].astype(numpy.float32) @ states)[:, 0]
    return sums / numpy.linalg.norm(sums, axis=1, keepdims=True)


def warm_up(encode: Encode) -> None:
    # Mapped weights are not read until they are used, and reading them is start-up.
    encode([[0] * 8], 1)


def estimate(encode: Encode, rows: Rows, size: int) -> float:
    """Scale a sample's seconds up to those of all the rows."""
    runs = batches_of(rows, size * max(TRIAL_ROWS // size, 1))
    sample = [row for i in sorted({int(p * len(runs)) for p in TRIAL_PLACES}) for row in runs[i]]
    started = time.perf_counter()
    encode(sample, size)
    seconds = time.perf_counter() - started
    whole, part = (sum(map(padded, batches_of(some, size))) for some in (rows, sample))
    return seconds * whole / part


def trials(encode: Encode, rows: Rows, sizes: list[int], *settings: object) -> list[Answer]:
    warm_up(encode)
    return climb(rows, 0, sizes, lambda size: estimate(encode, rows, size), *settings)


def timed(encode: Encode, rows: Rows, size: int) -> Answer:
    warm_up(encode)
    started = time.perf_counter()
    embeddings = encode(rows, size)
    seconds = time.perf_counter() - started
    if len(embeddings) != len(rows):
        raise SystemExit(f"{len(rows)} rows gave {len(embeddings)} embeddings")
    return {
        "seconds": seconds,
        "prompt_tokens": sum(map(len, rows)),
        "output_tokens": 0,
        "peak_rss_bytes": peak_rss_bytes(),
    }
