"""Keep a checkpoint's conversions for the peers, so that each is made once."""

import argparse
import hashlib
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path


def call(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise SystemExit(f"{done.stderr}\n{' '.join(words)} exited with {done.returncode}")
    return done.stdout + done.stderr


def converted(
    args: argparse.Namespace, suffix: str, recipe: bytes, convert: Callable[[Path], object]
) -> Path:
    """Return a file or folder that convert writes, again only if the model or recipe changes."""
    files = [args.model / "config.json", *sorted(args.model.glob("*.safetensors"))]
    state = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
    key = hashlib.sha256(repr(state).encode() + recipe).hexdigest()[:16]
    path: Path = args.scratch_dir / f"{args.model.resolve().name}-{key}{suffix}"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=args.scratch_dir) as folder:
            convert(Path(folder) / path.name)
            (Path(folder) / path.name).replace(path)
    return path
