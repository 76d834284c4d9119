"""What the peers that run llama.cpp have in common: its build, and the model as GGUF."""

import argparse
import ctypes
import json
import re
import sys
from pathlib import Path

from conversion import call, converted
from protocol import Answer, installed, peak_rss_bytes

MOST_SEQUENCES = 256  # llama.cpp's own limit
CONVERTED = ("llama", "qwen3_5", "qwen3_5_text")  # the model types that write_gguf.py takes


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--weights", default="BF16", help="the main type of a GGUF --model")
    parser.add_argument("-fa", help="as llama.cpp takes it")
    return parser


def libraries(args: argparse.Namespace) -> Path:
    build: Path = args.build
    return build / "bin" if (build / "bin").is_dir() else build


def program(args: argparse.Namespace) -> Path:
    return (libraries(args) / "llama-batched-bench").resolve()


def described(args: argparse.Namespace, model_types: tuple[str, ...] = CONVERTED) -> Answer:
    if not program(args).is_file():
        return {"missing": f"{args.build} has no llama-batched-bench: build that target"}
    if args.model.is_file():
        answer = installed()
    else:
        config = json.loads((args.model / "config.json").read_bytes())
        if config.get("model_type") not in model_types or "quantization_config" in config:
            return {
                "missing": f"only unquantised models of the type {' or '.join(model_types)} are"
                " converted for it: pass a GGUF of this model as -m"
            }
        answer = installed("gguf", "safetensors", "torch")
    if "versions" in answer:
        said = call(program(args), "--version")
        version = re.search(r"version: (.*)", said)
        answer["versions"]["llama.cpp"] = version[1] if version else said.strip()
    return answer


def gguf_file(args: argparse.Namespace) -> Path:
    """Convert the checkpoint, unless it is a GGUF file or an earlier benchmark has."""
    if args.model.is_file():
        return Path(args.model)
    converter = Path(__file__).with_name("write_gguf.py")
    return converted(
        args,
        ".gguf",
        converter.read_bytes(),
        lambda path: call(sys.executable, converter, args.model, path),
    )


def instruction_sets(folder: Path) -> str:
    """Ask the library, since llama-batched-bench does not print them."""
    for path in folder.glob("libllama.*"):
        try:
            library = ctypes.CDLL(str(path))
        except OSError:
            continue
        library.llama_backend_init()
        library.llama_print_system_info.restype = ctypes.c_char_p
        return " ".join(re.findall(r"(\w+) = 1\b", library.llama_print_system_info().decode()))
    return "unknown (only a build with shared libraries says)"


def outcome(args: argparse.Namespace, seconds: float, prompt: int, output: int) -> Answer:
    return {
        "seconds": seconds,
        "prompt_tokens": prompt,
        "output_tokens": output,
        "peak_rss_bytes": peak_rss_bytes(of_children=True),
        # To multiply by quantised weights, it rounds their inputs to 8 bits.
        "operands": args.weights.lower() if args.weights in ("F32", "F16", "BF16") else "int8",
        "kernels": instruction_sets(libraries(args)),
    }
