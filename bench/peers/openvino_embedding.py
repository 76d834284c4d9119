"""Time OpenVINO on an encoder, with mean pooling and normalising."""

import argparse
from typing import Any

from embedding import Encode, graph_inputs, pooled, timed, trials
from openvino_model import arithmetic, exported, properties
from protocol import Answer, Rows, batches_of, read_rows


def encoder(args: argparse.Namespace, streams: int) -> Encode:
    """The threads are divided among the streams, each of which works on a batch of its own."""
    import openvino

    path = exported(args, "feature-extraction") / "openvino_model.xml"
    model = openvino.compile_model(path, "CPU", properties(args) | {"NUM_STREAMS": streams})
    names = [port.any_name for port in model.inputs]
    # A second request for each stream keeps it busy while Python pools and pads.
    queue = openvino.AsyncInferQueue(model, 2 * streams)

    def encode(rows: Rows, size: int) -> list[Any]:
        embeddings: list[Any] = []
        queue.set_callback(
            lambda request, mask: embeddings.extend(pooled(request.get_output_tensor(0).data, mask))
        )
        for batch in batches_of(rows, size):
            inputs = graph_inputs(batch)
            queue.start_async({name: inputs[name] for name in names}, inputs["attention_mask"])
        queue.wait_all()
        return embeddings

    return encode


def search(args: argparse.Namespace) -> Answer:
    rows, found = read_rows(args.input), []
    for streams in sorted({1, max(args.threads // 4, 1), args.threads}):
        found += trials(encoder(args, streams), rows, args.batch_size, "--streams", streams)
    return {"trials": found}


def run(args: argparse.Namespace) -> Answer:
    answer = timed(encoder(args, args.streams), read_rows(args.input), args.batch_size[0])
    return answer | arithmetic(args)
