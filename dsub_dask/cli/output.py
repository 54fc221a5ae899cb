"""What commands print on stdout: JSON, or tables in which users' text stays text."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import typer
lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Column, Table

from dsub_dask.printable import printable


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1e3 else f"{value:,.0f}"
    return printable("-" if value is None else value)


@dataclass
class Output:
    """The options that choose what is printed, and the ways to print it."""

    json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="No progress bars, notes or tables.")] = False

    def result(self, summary: Any) -> bool:
        """Print `summary` if JSON was asked for. Return whether tables should be printed instead."""
        if self.json:
            print(json.dumps(summary, indent=2, allow_nan=False))
        return not (self.json or self.quiet)

    def note(self, message: str) -> None:
        if not self.quiet:
            print(f"note: {printable(message)}", file=sys.stderr)

    @staticmethod
    def facts(facts: dict[str, Any]) -> None:
        width = max(map(len, facts))
        for name, value in facts.items():
            print(f"{name:<{width}}  {cell(value)}")

    @staticmethod
    def table(title: str, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
        columns = [Column(cell(name), overflow="fold") for name in header]
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
        for row in rows:
            table.add_row(*map(cell, row))
        print(f"\n{printable(title)}")
        Console(markup=False, emoji=False, highlight=False).print(table)
