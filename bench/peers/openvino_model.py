"""The model as OpenVINO takes it: its export, and the properties that it is compiled with."""

import argparse
import importlib.metadata
import sys
from pathlib import Path
from typing import Any

from conversion import call, converted
from protocol import Answer


def exported(args: argparse.Namespace, task: str) -> Path:
    """Export in another process, so that no run is charged PyTorch's memory."""
    weights = "fp32" if args.weights == "F32" else "fp16"
    flags = ("--task", task, "--library", "transformers", "--weight-format", weights)
    versions = [importlib.metadata.version(name) for name in ("optimum-intel", "openvino")]
    command = (sys.executable, "-m", "optimum.commands.optimum_cli", "export", "openvino", *flags)
    return converted(
        args,
        f"-{weights}.openvino",
        repr((flags, versions)).encode(),
        lambda path: call(*command, "--model", args.model, path),
    )


def operands(args: argparse.Namespace) -> str:
    """It multiplies in 16 bits only where the weights and the processor have a type of that width."""
    import openvino

    fastest = openvino.Core().get_property("CPU", "INFERENCE_PRECISION_HINT")
    return "f32" if args.weights == "F32" else str(fastest.get_type_name())


def properties(args: argparse.Namespace) -> dict[str, Any]:
    return {
        "INFERENCE_NUM_THREADS": args.threads,
        "ENABLE_HYPER_THREADING": True,  # Otherwise it may take fewer threads than it is given.
        "INFERENCE_PRECISION_HINT": operands(args),
    }


def arithmetic(args: argparse.Namespace) -> Answer:
    """Return the part of a run's answer that says how it computed."""
    return {
        "operands": operands(args),
        "kernels": "chosen at run time",
        "weights_as_stored": args.weights != "F32",
    }
