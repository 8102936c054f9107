"""Drawing soundings: the original picture, and the echoes by class with the scaled values marked."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from echowatch.core.echo_classes import EchoClass
from echowatch.core.records import Coverage, Detection, Window
from echowatch.core.times import iso
from echowatch.detectors.plot import add_legend, new_figure, span_title
from echowatch.detectors.spread_f.labels import unpack_labels
from echowatch.engines.bundle import Array
from echowatch.errors import BadInput
from echowatch.ingest.compression import unpacked
from echowatch.ingest.ionograms.pictures.picture import decode_picture, is_picture
from echowatch.ingest.ionograms.reader import MAX_FILE_BYTES
from echowatch.ingest.ionograms.sounding import FULL_CELL, Axis, Echoes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SINGLE_SIZE, PANEL_SIZE, LEGEND_WIDTH = (600, 600), (300, 300), 130
MAX_COLUMNS, MAX_PANELS = 4, 8
SPREAD_COLOUR, MARK_COLOUR = "#ffeed8", "#c00000"
CLASS_COLOURS = {
    EchoClass.F_REGION: ("F, first hop", (20, 40, 110)),
    EchoClass.E_REGION: ("E region", (0, 150, 110)),
    EchoClass.MULTIPLE: ("multiple", (204, 121, 167)),
    EchoClass.NOISE: ("noise", (170, 170, 170)),
}
LOG_TICKS = (1, 1.5, 2, 3, 4, 5, 7)
# Each frequency's label has its own height, as a share of the axes, so that close ones stay apart.
FREQUENCY_MARKS = {"foF2_mhz": ("foF2", 0.98), "fxI_mhz": ("fxI", 0.93), "foEs_mhz": ("foEs", 0.06)}
MARK_LINE: dict[str, Any] = {"color": MARK_COLOUR, "linewidth": 0.8, "dashes": (4, 4)}
MARK_TEXT: dict[str, Any] = {
    "color": MARK_COLOUR,
    "size": 8.5,
    "clip_on": True,
    "bbox": {"color": "white", "alpha": 0.8, "pad": 0},
}


class ClassifiedSounding(NamedTuple):
    """A sounding's echoes, with what the detector found in them."""

    echoes: Echoes
    coverage: Coverage
    spread: Detection | None
    files: Sequence[Path] = ()
    """The files of this sounding that still exist."""

    def spread_km(self) -> tuple[float, float] | None:
        """Return the bottom and top of the spread, if there is one and its heights are known."""
        if self.spread and self.spread.bottom_m and self.spread.top_m:
            return self.spread.bottom_m / 1000, self.spread.top_m / 1000
        return None

    def verdict(self) -> str:
        """Return the outcome and the score in words."""
        score = self.coverage.score
        return self.coverage.outcome + ("" if score is None else f", score {score:.2f}")

    def original(self) -> Array | None:
        """Return the pixels of the sounding's picture, or None if it has none that can still be read."""
        for path in self.files:
            with suppress(BadInput, OSError), unpacked(path, MAX_FILE_BYTES) as plain:
                if is_picture(data := plain.read_bytes()):
                    return decode_picture(data)
        return None


def files_of(window: Window) -> list[Path]:
    """Return the files of a window's observations that still exist."""
    return [each.original for each in window.observations if each.original]


def draw_sounding(sounding: ClassifiedSounding, title: str) -> "Figure":
    """Draw one sounding, beside its original picture if there is one."""
    notes = [sounding.coverage.reason] if sounding.coverage.reason else []
    if heights := sounding.spread_km():
        notes.append(f"Orange: spread from {heights[0]:.0f} to {heights[1]:.0f} km")
    if sounding.spread and (spread_type := sounding.spread.details.get("spread_type")):
        is_episode = "soundings" in sounding.spread.details  # its type may differ from this sounding's
        notes.append(f"Type{' of the episode' * is_episode}: {spread_type}")
    original = sounding.original()
    heading, columns = (f"{title}  {sounding.verdict()}", ". ".join(notes)), 1 if original is None else 2
    figure, panels = new_figure(*heading, SINGLE_SIZE, columns=columns, gap=70, right=LEGEND_WIDTH)
    if original is not None:
        _draw_original(panels[0], original)
        panels[0].set_title("Original", size=10)
    _draw_echoes(panels[-1], sounding, with_legend=True)
    return figure


def draw_soundings(soundings: Sequence[ClassifiedSounding], site: str) -> "Figure":
    """Draw up to eight evenly chosen soundings, or four below their original pictures."""
    originals = [each.original() for each in _evenly_chosen(soundings, MAX_COLUMNS)]
    has_originals = any(each is not None for each in originals)
    chosen = _evenly_chosen(soundings, MAX_COLUMNS if has_originals else MAX_PANELS)
    rows = -(-len(chosen) // MAX_COLUMNS)
    columns = -(-len(chosen) // rows)
    title = span_title(site, soundings[0].coverage.start, soundings[-1].coverage.start)
    subtitle = f"{len(chosen)} of {len(soundings)} soundings. Orange shows the heights of the spread."
    figure, panels = new_figure(title, subtitle, PANEL_SIZE, rows + has_originals, columns, right=LEGEND_WIDTH)
    if has_originals:
        for axes, original in zip(panels, originals, strict=False):
            _draw_original(axes, original)
        panels = panels[columns:]
    for place, (axes, sounding) in enumerate(zip(panels, chosen, strict=False)):
        _draw_echoes(axes, sounding, with_legend=place == columns - 1)
        axes.set_title(f"{iso(sounding.coverage.start)[11:16]}  {sounding.verdict()}", size=10)
        axes.yaxis.label.set_visible(place % columns == 0)
        axes.xaxis.label.set_visible(place + columns >= len(chosen))
    for axes in panels[len(chosen) :]:
        axes.remove()
    return figure


def _evenly_chosen(soundings: Sequence[ClassifiedSounding], most: int) -> list[ClassifiedSounding]:
    return [
        soundings[index] for index in np.linspace(0, len(soundings) - 1, min(len(soundings), most)).round().astype(int)
    ]


def _draw_original(axes: "Axes", pixels: Array | None) -> None:
    axes.set_axis_off()
    if pixels is not None:
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=255, interpolation="antialiased")


def _draw_echoes(axes: "Axes", sounding: ClassifiedSounding, with_legend: bool) -> None:
    from matplotlib.ticker import LogLocator

    echoes = sounding.echoes
    for axis, set_scale, scale, name, unit in (
        (axes.xaxis, axes.set_xscale, echoes.frequency_mhz, "Frequency", "MHz"),
        (axes.yaxis, axes.set_yscale, echoes.height_km, "Virtual height", "km"),
    ):
        axis.set_label_text(f"{name} ({unit if scale else 'scale unknown'})")
        if scale is None:
            axis.set_ticks([])
        elif scale.logarithmic:
            set_scale("log")
            axis.set(major_locator=LogLocator(subs=LOG_TICKS), major_formatter="{x:g}", minor_formatter="")
    axes.set(xlim=(echoes.frequency_mhz or Axis(0, 1))[:2], ylim=(echoes.height_km or Axis(0, 1))[:2])
    # The cells are even on the axes' own scales, so they can be drawn as one image that fills the axes.
    axes.imshow(_coloured(sounding), extent=(0, 1, 0, 1), transform=axes.transAxes, origin="lower", aspect="auto")
    if (heights := sounding.spread_km()) and echoes.height_km:
        axes.axhspan(*heights, color=SPREAD_COLOUR, linewidth=0, zorder=-1)
    _mark_scaled_values(axes, sounding)
    if with_legend and sounding.coverage.labels:
        add_legend(axes, dict(CLASS_COLOURS.values()))


def _coloured(sounding: ClassifiedSounding) -> Array:
    """Return the echoes as RGBA. A result from before the echoes were labelled has them all in one colour."""
    grid, labels = sounding.echoes.grid, sounding.coverage.labels
    classes = unpack_labels(labels, grid.shape) if labels else np.full(grid.shape, EchoClass.F_REGION)
    palette = np.array([CLASS_COLOURS[each][1] for each in EchoClass], np.uint8)
    return np.dstack([palette[classes], (255 * np.sqrt(grid / FULL_CELL)).astype(np.uint8)])


def _mark_scaled_values(axes: "Axes", sounding: ClassifiedSounding) -> None:
    values = sounding.coverage.details
    for name, (label, height) in FREQUENCY_MARKS.items():
        if sounding.echoes.frequency_mhz and (mhz := values.get(name)):
            side = "right" if sounding.echoes.frequency_mhz.fraction(mhz) > 0.7 else "left"
            axes.axvline(mhz, ymax=0.2 if name == "foEs_mhz" else 1, **MARK_LINE)
            axes.text(
                mhz,
                height,
                f" {label} {mhz:.2f} ",
                transform=axes.get_xaxis_transform(),
                ha=side,
                va="top",
                **MARK_TEXT,
            )
    if sounding.echoes.height_km and (km := values.get("hF_km")):
        axes.axhline(km, **MARK_LINE)
        axes.text(1, km, f"h'F {km:.0f} ", transform=axes.get_yaxis_transform(), ha="right", va="bottom", **MARK_TEXT)
