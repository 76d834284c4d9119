"""Time OpenVINO at generating or embedding, on an export that optimum-intel makes."""

import argparse
import json
from pathlib import Path

import openvino_embedding
import openvino_generation
from protocol import Answer, installed, serve


def describe(args: argparse.Namespace) -> Answer:
    if "quantization_config" in json.loads((args.model / "config.json").read_bytes()):
        return {"missing": "only unquantised models are exported for it"}
    return installed("openvino", "openvino-genai", "optimum-intel")


def search(args: argparse.Namespace) -> Answer:
    return openvino_generation.search(args) if args.max_tokens else openvino_embedding.search(args)


def run(args: argparse.Namespace) -> Answer:
    return openvino_generation.run(args) if args.max_tokens else openvino_embedding.run(args)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", required=True, help="F32, or a type of 16 bits")
    parser.add_argument("--stop-at-eos", action="store_true", help="outputs end by themselves")
    parser.add_argument("--schema", type=Path, help="a JSON Schema for the outputs")
    parser.add_argument("--streams", type=int, default=1, help="batches embedded at once")
    for setting, values in openvino_generation.CHOICES.items():
        default = values[0]
        parser.add_argument(openvino_generation.flag(setting), type=type(default), default=default)
    serve(parser, describe, search, run)
