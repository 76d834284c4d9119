"""Python's values reach the command as they were meant, and its messages come back."""

import datetime
import inspect
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sluice
from sluice import _process
from support import BRIEF, MODEL, ROOT, TEXTS, brief, cut_off, left_in

TABLE = pa.table({"text": TEXTS})
REVIEWS = ROOT / "examples/reviews.csv"


def record(path: str) -> Any:
    return json.loads(pq.read_metadata(path).metadata[b"sluice"])


@cut_off
def test_values_arrive_whole() -> None:
    options: dict[str, Any] = {
        "stop": ["\n", "-a,b"],
        "seed": np.int64(7),
        "temperature": 0.5,
        "token_ids": np.True_,
        "logprobs": False,
        "top_k": None,
        "memory": 2**30,
        "capture": False,
        "speculate": True,
        "commit_every": datetime.timedelta(seconds=1.5),
        "started": datetime.datetime(2031, 5, 3),
        "template_arg": {"chat_template": "{{ messages[0].content }}"},
    }
    sluice.generate(TABLE, output="out.parquet", **BRIEF, **options)
    settings = record("out.parquet")["settings"]
    for name in ["stop", "seed", "temperature", "token_ids", "logprobs"]:
        assert settings[name] == options[name]


@pytest.mark.filterwarnings("ignore::sluice.JobWarning")
def test_a_label_may_have_a_comma() -> None:
    labels = ["yes, very", "no"]
    sluice.classify(TABLE, output="out.parquet", model=MODEL, column="text", labels=labels)
    assert record("out.parquet")["settings"]["labels"] == labels


@pytest.mark.parametrize(
    "start", ["--help", "-", "@file $HOME ~ \\n \r\n\0", "long " * 40_000], ids=range(4)
)
def test_a_prompt_stays_text(start: str) -> None:
    filled = sluice.tokenize(TABLE, model=MODEL, prompt=start + "{{text}}", raw=True)
    cells = pa.table({"text": [start + text for text in TEXTS]})
    whole = sluice.tokenize(cells, model=MODEL, column="text", raw=True)
    assert filled["token_ids"].null_count == 0
    assert filled["token_ids"] == whole["token_ids"]


def test_urls_pass_untouched(monkeypatch: pytest.MonkeyPatch) -> None:
    sent: list[str] = []
    monkeypatch.setattr(_process, "run", lambda words, *_: sent.extend(words))
    inputs = ["s3://b/a//*.parquet", "hf://datasets/o/n/x.csv", "https://h.invalid/a?b=c,d"]
    assert sluice.score(inputs, output="gs://b/out/", model="azblob://c/m") == "gs://b/out/"
    flags = [f"--input={url}" for url in inputs]
    assert sent == ["score", *flags, "--model=azblob://c/m", "--output=gs://b/out/"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"max_token": 3}, TypeError, "no option 'max_token': did you mean 'max_tokens'"),
        ({"raw": "no"}, TypeError, "raw: takes True or False, not str"),
        ({"system": ["a"]}, TypeError, "system: takes a string or a number, not list"),
        ({"schema": int}, TypeError, "schema: takes a Pydantic class"),
        ({"keep": ["a\\", "b"]}, sluice.UsageError, "keep: cannot have an item with a backslash"),
        ({"column": "txt"}, sluice.UsageError, '^the table has no column "txt": found "text"$'),
        ({"max_tokens": 0}, sluice.UsageError, "not a whole number of at least 1"),
        ({"memory": "1MiB"}, sluice.UsageError, "--memory"),
        ({"model": None}, sluice.UsageError, "missing flags: --model"),
        ({"output": "-"}, sluice.UsageError, "output cannot be '-'"),
        ({"output": Path("s3://bucket/out.parquet")}, TypeError, "a URL must be a string"),
    ],
)
def test_wrong_calls(options: Any, error: type[Exception], message: str, cache: Path) -> None:
    with pytest.raises(error, match=message):
        sluice.generate(TABLE, **brief(**options))
    assert left_in(cache) == []


def test_wrong_inputs() -> None:
    generate: Any = sluice.generate
    with pytest.raises(TypeError, match="DataFrame.*not dict"):
        generate({"text": TEXTS}, **BRIEF)
    with pytest.raises(sluice.UsageError, match="pass output="):
        generate(REVIEWS, **BRIEF)
    with pytest.raises(sluice.UsageError, match="standard input"):
        generate("-", output="out.parquet", **BRIEF)


def test_a_warning_points_at_the_call(capsys: pytest.CaptureFixture[str]) -> None:
    with pytest.warns(sluice.JobWarning, match="3 rows reached the limit") as caught:
        sluice.generate(TABLE, ignore_eos=True, progress=False, **BRIEF)
    assert [warning.filename for warning in caught] == [__file__]
    assert capsys.readouterr().err == ""


def test_a_command_that_crashes(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("SLUICE_BINARY", "./crash")
    with pytest.raises(sluice.Error, match="cannot be started"):
        sluice.generate(TABLE, **BRIEF)
    Path("crash").write_text("#!/bin/sh\necho last words >&2\nkill -KILL $$\n")
    Path("crash").chmod(0o700)
    with pytest.raises(sluice.JobError, match="last words\n.*signal 9"):
        sluice.generate(TABLE, **BRIEF)


@cut_off
def test_a_plan_can_be_read_and_run() -> None:
    assert "resident" in repr(sluice.plan(model=MODEL))
    Path("plan.json").write_text(sluice.plan(TABLE, json=True, host_memory=0, **BRIEF))
    sluice.generate(TABLE, plan="plan.json", report="report.json", **BRIEF)
    assert json.loads(Path("report.json").read_text())["residency"]["mode"] == "stream"


def test_the_commands_on_files() -> None:
    sluice.pack(model=MODEL, output="tiny.pack")
    options: dict[str, Any] = {"model": "tiny.pack", "column": "text"}
    shards = [sluice.score(REVIEWS, output=f"{i}.parquet", shard=(i, 2), **options) for i in (0, 1)]
    merged = pq.read_table(sluice.merge(shards, output="all.parquet"))
    assert merged["id"].to_pylist() == [str(i) for i in range(1, 25)]


def test_help_lists_the_options() -> None:
    assert re.search(r"max_tokens: The most tokens", sluice.generate.__doc__ or "")
    assert "labels" in inspect.signature(sluice.classify).parameters
    assert "labels" not in inspect.signature(sluice.generate).parameters


def test_the_command_is_told_of_nvidias_packages_but_not_the_working_directorys(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    for folder in ["site/nvidia", "here/nvidia", "other"]:
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "here")
    whole = [str(tmp_path / name) for name in ["here", "other", "absent", "site"]]
    monkeypatch.setattr("sys.path", ["", ".", *whole])
    assert _process.environment()["SLUICE_PYTHON_PATH"] == str(tmp_path / "site")
