"""Drawing a sample, its labels and a model's answer side by side."""

import re
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from echowatch.core.atomic import atomic_write
from echowatch.engines.bundle import Array
from echowatch.training.evaluation.scorer import Panel

MARGIN, TITLE_HEIGHT, CAPTION_HEIGHT = 12, 34, 22
NO_DATA, RED = (225, 225, 225), (255, 40, 40)


def enlarged(cells: Array, rows: int, columns: int) -> Array:
    return cells.repeat(rows, axis=0).repeat(columns, axis=1)


def in_colour(levels: Array, measured: Array) -> Array:
    """`levels` run from 0 to 1."""
    colours = cv2.applyColorMap((255 * levels.clip(0, 1)).astype(np.uint8), cv2.COLORMAP_VIRIDIS)[..., ::-1]
    return np.where(measured[..., None], colours, NO_DATA).astype(np.uint8)


def outlined(rgb: Array, masks: Sequence[tuple[Array, Sequence[int]]], labelled: Array) -> Array:
    """Each mask in its colour. What was not labelled is faded."""
    rgb = np.where(labelled[..., None], rgb, rgb // 3 + 150).astype(np.uint8)
    for mask, colour in masks:
        contours = cv2.findContours(np.ascontiguousarray(mask, np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        cv2.drawContours(rgb, contours, -1, colour, 1)
    return rgb


def diverging(values: Array) -> Array:
    """Red above zero and blue below. A few strong cells are not let drown the rest."""
    sizes = np.abs(values)
    shade = np.sqrt((sizes / np.quantile(sizes[sizes > 0], 0.995)).clip(0, 1)) if sizes.any() else sizes
    ink = np.where(values[..., None] > 0, (190, 20, 30), (20, 70, 190))
    return (255 + shade[..., None] * (ink - 255)).astype(np.uint8)


def write_sheet(folder: Path, name: str, title: str, panels: Sequence[Panel]) -> Path:
    title_font, font = ImageFont.load_default(15), ImageFont.load_default(13)
    lefts = np.cumsum([MARGIN, *(max(rgb.shape[1], int(font.getlength(text))) + MARGIN for text, rgb in panels)])
    top = TITLE_HEIGHT + CAPTION_HEIGHT
    width = max(int(lefts[-1]), int(title_font.getlength(title := title[:200])) + 2 * MARGIN)
    sheet = Image.new("RGB", (width, top + max(len(rgb) for _, rgb in panels) + MARGIN), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((MARGIN, MARGIN), title, "black", title_font)
    for left, (caption, rgb) in zip(lefts.tolist(), panels, strict=False):
        draw.text((left, TITLE_HEIGHT + 3), caption, "black", font)
        sheet.paste(Image.fromarray(rgb), (left, top))
        draw.rectangle((left - 1, top - 1, left + rgb.shape[1], top + len(rgb)), outline="black")
    path = folder / f"{re.sub(r'[^A-Za-z0-9_.-]+', '-', name).strip('.-')[:150]}.png"
    with atomic_write(path) as file:
        sheet.save(file, "PNG")
    return path
