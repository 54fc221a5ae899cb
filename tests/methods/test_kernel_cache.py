import shutil
import subprocess
import sys
from pathlib import Path

import dsub_dask


def test_a_kernel_is_renamed_only_when_something_that_it_imports_changes(tmp_path):
    copy = shutil.copytree(
        Path(dsub_dask.__file__).parent, tmp_path / "dsub_dask", ignore=shutil.ignore_patterns("__pycache__")
    )

    def name_after_editing(module):
        with (copy / "methods" / module).open("a") as source:
            source.write("# Edited.\n")
        script = "from dsub_dask.methods.normal import correct_weight as kernel; print(kernel.__qualname__)"
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)

    # `vectors` holds no kernel, and is imported only by way of `algebra`.
    assert (
        name_after_editing("folds.py") == name_after_editing("sorting.py") != name_after_editing("vectors.py")
    )
