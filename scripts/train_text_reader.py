"""Train the network that reads the labels of ionogram pictures, on text that is drawn here.

    python scripts/train_text_reader.py /usr/share/fonts

The shipped weights used matplotlib's fonts and Debian's fonts-liberation, fonts-urw-base35, fonts-open-sans,
fonts-crosextra-carlito, fonts-inconsolata, fonts-go and fonts-hack. They saw no real picture.
"""

import argparse
import random
import re
import string
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cv2
import matplotlib as mpl
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import nn

from echowatch.ingest.ionograms.pictures.printed_text import (
    ALPHABET,
    MARGIN,
    STEP,
    TEXT_HEIGHT,
    WEIGHTS,
    standard_strip,
)

WIDTH, BATCH, STRIPS = 256, 16, 70_000
TIMES, MINUS = "\N{MULTIPLICATION SIGN}", "\N{MINUS SIGN}"
NOT_PLAIN_TEXT = re.compile(r"ital|obli|display|sym|nonuni|cm(ex|mi|sy|ti)|resort|D05|Z003|math|caps|light", re.I)
WORDS = (
    "Frequency Freq. frequency MHz (MHz) [MHz] kHz (kHz) [kHz] km (km) [km] Range Virtual Height height Altitude Time "
    "time UT (UT) UTC [UTC] LT Local Hour hours (h) Date Day Power SNR dB (dB) Amplitude Doppler Station Statio YYYY "
    "DAY DDD HHMMSS HHMM Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec O X O-mode X-mode Vo+ Vo- X+ X- O+1 O-4 NNE "
    "SSW foF2 Latitude Longitude Density Velocity (m/s) Group path delay (ms) log the of and"
)


def random_text() -> str:
    """Make a label, a title or a code."""
    pick, number = random.choice, random.randrange
    letters = pick([string.ascii_lowercase, string.ascii_uppercase, string.ascii_uppercase + string.digits])
    word = "".join(random.choices(letters, k=number(2, 8)))
    return pick(
        [
            str(number(31)),
            str(number(31) * pick([10, 50, 100, 500, -10])),
            f"{number(10 ** number(1, 7)):0{number(1, 5)}}",
            f"{number(10 ** number(1, 4)) * pick([1, 0.5, 0.1, 0.01, 0.37]):.{number(1, 3)}f}",
            pick([f"{number(24):02}:{pick([0, 30, number(60)]):02}", f"{number(13):02}{pick('-/')}{number(32):02}"]),
            f"{pick(['', '', f'{number(2, 10)}{TIMES}'])}10^{number(-1, 7)}",
            pick([word, word.capitalize()]) + pick(["", "", ",", f" {number(2100)}", f"{number(32):02}"]),
            " ".join(random.choices(WORDS.split(), k=number(1, 3))),
        ]
    )


@cache
def font_at(path: Path, size: int) -> ImageFont.FreeTypeFont:
    """Load a font once."""
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def drawn(text: str, path: Path) -> np.ndarray:
    """Draw text as a plot would, and spoil it as rescaling and JPEG do."""
    size = random.choice([9, 10, 10, 11, 12, 13, 14, 16, 19, 26])
    image = Image.new("L", (size * (len(text) + 1), 2 * size))
    draw = ImageDraw.Draw(image)
    draw.fontmode = "1" if size > 10 and random.random() < 0.2 else "L"
    base, _, raised = (text.replace("-", MINUS) if "Deja" in path.name and size % 2 else text).partition("^")
    draw.text((3, 1.4 * size), base, 255, font_at(path, size), "ls")
    if raised:
        at = (3 + font_at(path, size).getlength(base), random.uniform(0.9, 1.1) * size)
        draw.text(at, raised, 255, font_at(path, round(0.72 * size)), "ls")
    ink = np.asarray(image)
    if random.random() < 0.15:
        ink = (255 * (ink / 255) ** random.uniform(0.6, 1.8)).astype(np.uint8)
    if size > 12 and random.random() < 0.12:
        ink = np.maximum(ink, np.roll(ink, 1, axis=1))
    if random.random() < 0.6:
        scale = random.uniform(max(8 / size, 0.5), 1.3)
        ink = cv2.resize(
            ink, None, fx=scale * random.uniform(0.8, 1.25), fy=scale, interpolation=random.choice([1, 2, 3])
        )
    if random.random() < 0.25:
        ink = cv2.imdecode(cv2.imencode(".jpg", ink, (cv2.IMWRITE_JPEG_QUALITY, random.randrange(45, 95)))[1], 0)
    return ink


def specks() -> np.ndarray:
    """Draw dots and bars, which must be read as no text."""
    cells = np.random.default_rng(random.getrandbits(32)).random((random.randrange(2, 12), random.randrange(2, 30)))
    return (cells < random.uniform(0.1, 0.8)).astype(np.uint8).repeat(random.randrange(1, 4), 0).repeat(2, 1) * 255


def strips(fonts: list[Path]) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Yield strips of several labels side by side, with their characters."""
    while True:
        strip, used, texts = np.zeros((TEXT_HEIGHT + 2 * MARGIN, WIDTH), np.float16), 0, []
        while used < WIDTH - 30:
            text = random_text() if random.random() < 0.95 else ""
            part = standard_strip(drawn(text, random.choice(fonts)) if text else specks())
            if used + part.shape[1] > WIDTH:
                break
            strip[:, used : used + part.shape[1]] = part
            used += part.shape[1]
            texts.append(text.lower().replace(TIMES, "x"))
        yield strip, [ALPHABET.index(character) for character in "".join(texts)]


class Network(nn.Module):
    """The layers that `printed_text` runs."""

    def __init__(self) -> None:
        super().__init__()
        shapes = ((1, 16, (3, 3)), (16, 32, (3, 3)), (160, 80, (1, 5)), (80, 96, (1, 5)))
        self.convolutions = nn.ModuleList(nn.Conv2d(*shape, padding="same") for shape in shapes)
        self.norms = nn.ModuleList(nn.BatchNorm2d(shape[1]) for shape in shapes)
        self.last = nn.Conv2d(96, len(ALPHABET), 1)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Return the log probabilities, by step, strip and character."""
        for index, (convolution, norm) in enumerate(zip(self.convolutions, self.norms, strict=True)):
            features = norm(convolution(features)).relu()
            if index < 2:
                features = nn.functional.max_pool2d(features, (2, 1 if index else STEP))
            if index == 1:
                features = features.flatten(1, 2).unsqueeze(2)
        return self.last(features)[:, :, 0].permute(2, 0, 1).log_softmax(2)

    def save(self) -> None:
        """Write the kernels and biases, with the normalisation folded into them."""
        layers = [*map(nn.utils.fuse_conv_bn_eval, self.eval().convolutions, self.norms), self.last]
        arrays = [part for layer in layers for part in (layer.weight.permute(2, 3, 1, 0), layer.bias)]
        np.savez_compressed(WEIGHTS, *(part.detach().half().numpy() for part in arrays))
        self.train()


def main() -> None:
    """Train, and replace the shipped weights."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--steps", type=int, default=18_000)
    options = parser.parse_args()
    folders = [Path(mpl.get_data_path()), *options.folders]
    fonts = sorted(
        path for folder in folders for path in folder.rglob("*.[ot]tf") if not NOT_PLAIN_TEXT.search(path.name)
    )
    fonts += 4 * [path for path in fonts if path.name in ("DejaVuSans.ttf", "LiberationSans-Regular.ttf")]
    random.seed(0)
    torch.manual_seed(0)
    network, fresh, seen = Network().to(memory_format=torch.channels_last), strips(fonts), []
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=options.steps, pct_start=0.1)
    for step in range(1, options.steps + 1):
        # Drawing costs as much as learning, so each strip is used a few times.
        seen += [next(fresh) for _ in range(1 + STRIPS // options.steps)]
        pictures, texts = zip(*random.choices(seen[-10_000:], k=BATCH), strict=True)
        scores = network(torch.from_numpy(np.stack(pictures)[:, None]).float())
        targets = torch.tensor([index for text in texts for index in text])
        loss = nn.functional.ctc_loss(scores, targets, [len(scores)] * BATCH, [*map(len, texts)], zero_infinity=True)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 500 == 0:
            print(step, f"{loss.item():.3f}", flush=True)
            network.save()


if __name__ == "__main__":
    main()
