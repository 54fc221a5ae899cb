"""What all figures share: their making, their saving, and labels that stay text."""

import io
import warnings
from collections.abc import Iterable

from matplotlib.axis import Axis
from matplotlib.figure import Figure

from dsub_dask.printable import printable

COLOUR, ACCENT, GREY = "#2b6cb0", "#dd6b20", "#718096"

_LABEL_LETTERS = 28


def new_figure(width: float, height: float) -> Figure:
    """A figure that pyplot does not know of; the sizes are in inches."""
    return Figure(figsize=(width, height), layout="constrained")


def name_ticks(axis: Axis, names: Iterable[object], **style: object) -> None:
    """Label the places 0, 1, ... with users' text: shortened, printable, and never read as mathtext."""
    labels = [_shortened(printable(name)) for name in names]
    axis.set_ticks(range(len(labels)), labels, parse_math=False, usetex=False, **style)  # type: ignore[arg-type]


def _shortened(text: str) -> str:
    half = _LABEL_LETTERS // 2
    return text if len(text) <= _LABEL_LETTERS else f"{text[: half - 1]}…{text[-half:]}"


def png_bytes(figure: Figure) -> bytes:
    with io.BytesIO() as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(stream, format="png", dpi=120, metadata={"Software": None})
        return stream.getvalue()
