"""The look of the figures that are meant for papers, and saving them."""

from pathlib import Path
from typing import Any, BinaryIO

import matplotlib as mpl
from matplotlib.figure import Figure

from echowatch.core.atomic import atomic_write
from echowatch.errors import EchowatchError

FORMATS = ("png", "pdf", "svg")
# The width of a journal's page. At this size, the text need not be scaled.
PAGE_WIDTH_IN = 7.5
# Blue and orange stay apart in the common kinds of colour blindness, and in grey print.
BLUE, GREY, ORANGE = "#1f5fa8", "#dddddd", "#c96a00"
MOSTLY_UNUSABLE: dict[str, Any] = {"fill": False, "hatch": "////", "edgecolor": "#999999", "linewidth": 0}
# With no date and fixed ids, the same figure gives the same bytes.
_UNDATED: dict[str, dict[str, Any]] = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
# Journals refuse the Type 3 fonts that are the default.
_FILE_SETTINGS: dict[Any, Any] = {"pdf.fonttype": 42, "svg.hashsalt": "echowatch"}


def new_figure(height_in: float, width_in: float = PAGE_WIDTH_IN) -> Figure:
    """Return an empty figure that lays itself out."""
    return Figure((width_in, height_in), layout="constrained")


def figure_format(path: Path) -> str:
    """Return the format that a figure's file name asks for. Call it first, so that a wrong name wastes no work."""
    if (form := path.suffix[1:].lower()) not in FORMATS:
        raise EchowatchError(f"{path}: a plot's name must end in .png, .pdf or .svg")
    return form


def save_figure(figure: Figure, path: Path) -> None:
    """Save a figure as PNG, PDF or SVG, as its name says. The file appears only when it is complete."""
    form = figure_format(path)
    with atomic_write(path) as file:
        write_figure(figure, form, file)


def write_figure(figure: Figure, form: str, file: BinaryIO, dpi: int = 300) -> None:
    """Write a figure to an open file."""
    with mpl.rc_context(_FILE_SETTINGS):
        figure.savefig(file, format=form, dpi=dpi, metadata=_UNDATED[form])


def legend_above(axes: Any, handles: Any = None, **options: Any) -> None:
    """Put a legend in one row above a panel, where it hides no data."""
    settings = {"ncols": 5, "frameon": False, "fontsize": "small", "columnspacing": 1.2} | options
    axes.legend(handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), **settings)


def hours_from_noon(axes: Any, is_local: bool = True, step: int = 3, vertical: bool = False) -> None:
    """Label an axis that runs from 0 at noon to 24 at the next noon."""
    axis = axes.yaxis if vertical else axes.xaxis
    axis.set_ticks(range(0, 25, step), [f"{(hour + 12) % 24:02}" for hour in range(0, 25, step)])
    axis.set_label_text("Local time (h)" if is_local else "UTC (h)")
