"""The floor of a command: start the libraries that it stands on, and do nothing. The argument is its name."""

import gc
from importlib import import_module

import typer

# pyarrow loads pandas at its first conversion of labels or nulls.
READING = "fsspec", "dask.threaded", "pyarrow.parquet", "pyarrow.compute", "rich.progress", "numba"
FITTING = (*READING, "pandas", "sklearn.base")
LIBRARIES = {
    "inspect": ("fsspec", "numba", "rich.table"),
    "predict": READING,
    "check": (*READING, "pandas"),
    "rank": (*READING, "pandas"),
    "fit": FITTING,
    "evaluate": FITTING,
    "tune": (*FITTING, "dask_ml.model_selection"),
    "study": (*FITTING, "sklearn.ensemble", "matplotlib.figure"),
    "demo": (*FITTING, "sklearn.datasets"),
}


def nothing() -> None:
    pass


def load(names: tuple[str, ...], runs_kernels: bool = True) -> None:
    for name in names:
        import_module(name)
    if runs_kernels:
        import_module("numba").njit(cache=True)(nothing)()


def start(command: str) -> None:
    load(LIBRARIES[command], command not in ("inspect", "check"))
    if command == "demo":
        from distributed import Client

        with Client(
            n_workers=2, host="127.0.0.1", protocol="tcp://", dashboard_address="127.0.0.1:0"
        ) as client:
            client.run(import_module("sweep_start").load, (*READING, "pandas"))


if __name__ == "__main__":
    gc.set_threshold(100_000)  # As the command does, like the freezing.
    try:
        typer.run(start)
    finally:
        gc.freeze()
