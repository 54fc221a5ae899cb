"""Run the command in this process."""

import contextlib
import io
import json
from typing import NamedTuple

from dsub_dask.cli.main import run


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = run([str(argument) for argument in arguments])
    return Outcome(status, out.getvalue(), err.getvalue())


def as_json(*arguments):
    outcome = command(*arguments, "--json", "--quiet")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def refusal(*arguments):
    """The one line that a refused command prints."""
    outcome = command(*arguments, "--quiet")
    assert outcome.status != 0
    assert outcome.out == ""
    (line,) = outcome.err.splitlines()
    return line
