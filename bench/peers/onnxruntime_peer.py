"""Time ONNX Runtime on a float32 export of an encoder, with mean pooling and normalising."""

import argparse
import json
from pathlib import Path
from typing import Any

from embedding import Encode, graph_inputs, pooled, timed, trials
from protocol import Answer, Rows, batches_of, installed, read_rows, serve

# A session's own optimisations can miss an export's attention, which the package's optimiser for
# transformers fuses. Which is faster depends on the processor.
GRAPHS = ("exported", "fused")
# The search leaves it beside the scripts, so that no run is charged the time or memory to make it.
FUSED = Path(__file__).with_name("fused.onnx")


def describe(args: argparse.Namespace) -> Answer:
    if not args.onnx.is_file():
        return {"missing": "pass a float32 export of the model as --onnx FILE"}
    return installed("onnxruntime", "onnx", "sympy")


def open_session(args: argparse.Namespace, graph: str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    if graph == "fused" and not FUSED.exists():
        from onnxruntime.transformers.optimizer import optimize_model

        optimize_model(str(args.onnx), opt_level=0).save_model_to_file(str(FUSED))
    path = FUSED if graph == "fused" else args.onnx
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def encoder(args: argparse.Namespace, graph: str) -> Encode:
    session = open_session(args, graph)
    output = session.get_outputs()[0]
    width = json.loads((args.model / "config.json").read_bytes()).get("hidden_size")
    if len(output.shape) != 3 or width not in (None, output.shape[2]):
        raise SystemExit(f"{args.onnx} gives {output.shape}, and not this model's hidden states")

    def embed(batch: Rows) -> Any:
        known = graph_inputs(batch)
        [states] = session.run([output.name], {i.name: known[i.name] for i in session.get_inputs()})
        return pooled(states, known["attention_mask"])

    return lambda rows, size: [row for batch in batches_of(rows, size) for row in embed(batch)]


def search(args: argparse.Namespace) -> Answer:
    rows, found = read_rows(args.input), []
    for graph in GRAPHS:
        found += trials(encoder(args, graph), rows, args.batch_size, "--graph", graph)
    return {"trials": found}


def run(args: argparse.Namespace) -> Answer:
    answer = timed(encoder(args, args.graph), read_rows(args.input), args.batch_size[0])
    return answer | {"operands": "f32", "kernels": "CPUExecutionProvider"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--onnx", type=Path, required=True)
    parser.add_argument("--graph", choices=GRAPHS)
    serve(parser, describe, search, run)
