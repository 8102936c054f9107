"""Simulated ionograms in each file form."""

import io
import struct
from datetime import UTC, datetime, timedelta
from functools import cache

import netCDF4
import numpy as np
from PIL import Image

from echowatch.simulate.ionograms.feed import sounding_picture
from echowatch.simulate.ionograms.sounder import Sounder
from echowatch.simulate.ionograms.sweep import simulate_sweep

MIDNIGHT = datetime(2022, 1, 1, tzinfo=UTC)
SOUNDER = Sounder(np.arange(100, 1200, 5) / 100, np.arange(80, 1320, 5.0), 12, 32, 1.6, (6, 9))
BINS = {"RSF": {128: 128, 256: 249, 512: 501}, "SBF": {128: 128, 256: 256, 512: 498}}


@cache
def picture(letter):
    """S is spread-F, N is normal, and U has no echoes."""
    if letter == "U":
        return saved(Image.new("RGB", (700, 600), "white"))
    return sounding_picture({"S": "strong", "N": None}[letter], seed=3)


def name_at(minutes, station="JI91J", ending="_IO.PNG"):
    return f"{station}_{MIDNIGHT + timedelta(minutes=minutes):%Y%j%H%M%S}{ending}"


def night(letters, station="JI91J", cadence=15):
    """One sounding per letter, from midnight; a dot is one that was not taken."""
    return {name_at(i * cadence, station): picture(letter) for i, letter in enumerate(letters) if letter != "."}


def saved(image, form="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, form, **options)
    return buffer.getvalue()


@cache
def sweep(spread=None):
    return simulate_sweep(np.random.default_rng(5), SOUNDER, spread)


def digisonde(sweep, form="RSF", heights=256, time=MIDNIGHT, end_marker=True):
    bins, noise = BINS[form][heights], 8
    header = bytearray(60)
    header[:11] = bytes([7 if form == "RSF" else 3, 60, 0xFF]) + bytes.fromhex(f"{time:%y0%j%m%d%H%M%S}")
    header[19:27] = bytes.fromhex("010000" + "0050" + "120000")
    header[35:40] = bytes.fromhex(f"0080{ {128: 10, 256: 5, 512: 2}[heights]:02}{heights:04}")
    rows = (np.arange(bins) * 256 // heights).clip(0, len(sweep.snr_db) - 1)
    groups = []
    for column, frequency in enumerate(sweep.sounder.frequencies):
        for mode, extraordinary in ((0x30, False), (0x20, True)):
            heard = sweep.snr_db[rows, column] * (sweep.extraordinary[rows, column] == extraordinary)
            amplitudes = (noise + heard // 3).clip(0, 31).astype(np.uint8) << 3 | 5
            body = np.stack([amplitudes, np.full(bins, 0xAB, np.uint8)], axis=1) if form == "RSF" else amplitudes
            groups.append(bytes([mode]) + bytes.fromhex(f"{round(frequency * 100):04}2000{noise:02}") + body.tobytes())
    per_block = 4036 // len(groups[0])
    groups += [b"\xee" * 6] * end_marker
    blocks = (bytes(header) + b"".join(groups[i : i + per_block]) for i in range(0, len(groups), per_block))
    return b"".join(block.ljust(4096, b"\0") for block in blocks)


def cadi(sweeps, time=MIDNIGHT, receivers=4):
    """A sounding every five minutes. With noise of 16 and 16 Doppler lines, a line's power is its SNR."""
    frequencies = sweeps[0].sounder.frequencies
    settings = struct.pack("<HBHH11xB11x", len(frequencies), 16, 90, 1020, receivers)
    data = f"XYZ {time:%b %d %H:%M:%S %Y}\nH".encode() + settings + (frequencies * 1e6).astype("<f4").tobytes()
    for number, sweep in enumerate(sweeps):
        data += bytes([5 * number, 0])
        for snr_db in sweep.snr_db.T:
            data += struct.pack("<BBH", 224, 241, 160)
            for row in range(30, 341):
                if (level := snr_db[round((3 * row - 80) / 5)]) >= 9:
                    line = bytes([0, min(round(10 ** (level / 20)), 127)]).ljust(1 + 2 * receivers, b"\0")
                    data += bytes([row, 1] if row < 200 else [row - 200, 129]) + line
        data += b"\xff"
    return data


def vipir(sweep, form="NETCDF3_CLASSIC", modes=None):
    file = netCDF4.Dataset("vipir", "w", format=form, memory=1)
    for name, values in (("Frequency", sweep.sounder.frequencies * 1000), ("Range", sweep.sounder.heights)):
        file.createDimension(name, len(values))
        file.createVariable(name, "f4", (name,))[:] = values
    file.createVariable("total_power", "f4", ("Frequency", "Range"))[:] = 40 + sweep.snr_db.T.clip(0)
    for name, extraordinary in zip(modes or (), (False, True), strict=False):
        heard = sweep.snr_db.clip(0) * (sweep.extraordinary == extraordinary)
        file.createVariable(f"{name}-mode_power", "f4", ("Frequency", "Range"))[:] = 40 + heard.T
    for name in ("year", "month", "day", "hour", "minute", "second"):
        file.createVariable(name, "i2", ())[...] = getattr(MIDNIGHT, name)
    return bytes(file.close())


def list_header(minutes=0):
    time = MIDNIGHT + timedelta(minutes=minutes)
    return f"{time:%Y.%m.%d (%j) %H:%M:%S}.000\nStation name: Jicamarca\nURSI code: JI91J\nIonosonde model: DPS-4D\n"


def echo_list(sweep, minutes=0):
    rows = (
        f"{SOUNDER.frequencies[c]:6.3f} {SOUNDER.heights[r]:6.1f}  90  40 {40 + sweep.snr_db[r, c]:3.0f}   0.781\n"
        for c, r in zip(*np.nonzero(sweep.snr_db.T > 2), strict=True)
    )
    return list_header(minutes) + "  Freq  Range Pol MPA Amp Doppler\n" + "".join(rows)


def power_table(sweep):
    header = "Shigaraki ionosonde data\nStart time: 2022-01-01 09:00\nMaximum height (km): 1315\n"
    rows = np.column_stack([sweep.sounder.heights, sweep.snr_db.clip(0) - 85])
    return header + "".join("".join(f"{v:8.2f}" for v in row) + "\n" for row in (sweep.sounder.frequencies, *rows))


def sao(time=MIDNIGHT, fo_f2=7.25, h_f=262.5):
    counts = "".join(f"{count:3}" for count in (5, 1, 77, 15, *[0] * 75, 5))
    values = "".join(f"{value:8.3f}" for value in (fo_f2, *[9999] * 9, h_f, *[9999] * 4))
    lines = (counts[:120], counts[120:], "  0.700  1.000-12.000283.200 50.000", "DPS-4 012/JI91J, ARTIST 5")
    return "\r\n".join((*lines, f"FF{time:%Y%j%m%d%H%M%S}".ljust(77, "0"), values, "")).encode()
