"""Runs the command, and turns what it says into progress, warnings and exceptions."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from sluice._display import Display
from sluice._errors import Error, JobError, UsageError

WRONG_CALL = 2


def binary() -> str:
    """Return the command's path: the one that SLUICE_BINARY names, or else the wheel's."""
    name = "sluice.exe" if sys.platform == "win32" else "sluice"
    return os.environ.get("SLUICE_BINARY") or str(Path(__file__).parent / "bin" / name)


def environment() -> dict[str, str]:
    """Return the command's variables, which tell it where this interpreter has NVIDIA's packages."""
    # Python puts the working directory on its path unasked, and no library may come from there.
    sites = [
        folder
        for folder in map(Path, sys.path)
        if folder.is_absolute() and os.path.isdir(folder / "nvidia") and not folder.samefile(".")
    ]
    return {**os.environ, "SLUICE_PYTHON_PATH": os.pathsep.join(map(str, sites))}


def run(arguments: list[str], progress: bool, reword: Callable[[str], str] = str) -> str:
    """Return what the command prints. Every message goes through `reword`."""
    request = json.dumps(arguments, ensure_ascii=False).encode() + b"\n"
    with tempfile.TemporaryFile() as printed, contextlib.closing(Display(progress)) as display:
        process = _start(printed)
        assert process.stdin and process.stderr
        errors = []
        try:
            with contextlib.suppress(OSError):  # A command that has died says why below.
                process.stdin.write(request)
                process.stdin.flush()
            for event in _events(process.stderr):
                event["text"] = reword(event["text"])
                if event["kind"] == "error":
                    errors.append(event["text"])
                else:
                    display.show(event)
            status = process.wait()
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(reword(_stop(process)))
            raise
        finally:
            _stop(process)
        if status != 0:
            raise _failure(status, "\n".join(errors))
        for text in errors:
            display.show({"kind": "note", "text": text})
        printed.seek(0)
        return printed.read().decode()


def _start(stdout: IO[bytes]) -> subprocess.Popen[bytes]:
    pipe = subprocess.PIPE
    command = [binary(), "--driven"]
    try:
        return subprocess.Popen(command, stdin=pipe, stdout=stdout, stderr=pipe, env=environment())
    except OSError as error:
        advice = "install the package again, or name a build of it in SLUICE_BINARY"
        raise Error(f"the command cannot be started ({error}): {advice}") from None


def _events(stderr: IO[bytes]) -> Iterator[dict[str, Any]]:
    for line in stderr:
        try:
            yield json.loads(line) if line.startswith(b'{"kind"') else _raw(line)
        except ValueError:
            yield _raw(line)


def _raw(line: bytes) -> dict[str, Any]:
    """Keep a line that is not an event, such as one of a crash, for the exception."""
    return {"kind": "error", "text": line.decode(errors="replace").rstrip()}


def _stop(process: subprocess.Popen[bytes]) -> str:
    """Let a running command save its rows, and return its last words. Another Ctrl-C kills it."""
    assert process.stdin and process.stderr
    if process.stderr.closed:
        return ""
    with process:
        try:
            # Closing the pipe is not enough, since a fork of this process may hold it open.
            with contextlib.suppress(OSError), process.stdin:
                process.stdin.write(b"\n")
            return "\n".join(e["text"] for e in _events(process.stderr) if e["kind"] == "error")
        except BaseException:
            process.kill()
            process.wait()
            raise


def _failure(status: int, message: str) -> Error:
    # Go's runtime also exits with 2, when it crashes.
    if status == WRONG_CALL and "\ngoroutine " not in message:
        return UsageError(message)
    if status < 0:
        advice = "if the system ran out of memory, pass a lower `memory`"
        message = f"{message}\nthe command was killed by signal {-status}: {advice}".lstrip()
    return JobError(message or f"the command exited with status {status}")
