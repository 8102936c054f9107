"""Pooled IoU of a bundle on one of the paper's splits, through `echowatch detect` on Madrigal files.

python -m benchmarks.pmse_iou DATASET SPLIT BUNDLE
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.io import netcdf_file

from echowatch.simulate.eiscat.files import madrigal_file
from echowatch.training.pmse.labelled import read_split
from tests.support.daemon import detect


def main() -> None:
    data, split, bundle = sys.argv[1:]
    pieces, intersection, union = read_split(Path(data), split), 0, 0
    with tempfile.TemporaryDirectory() as inputs, tempfile.TemporaryDirectory() as outputs:
        for number, piece in enumerate(pieces):
            Path(inputs, f"{number}.hdf5").write_bytes(madrigal_file(piece.as_run()))
        detect("pmse", inputs, "--out", outputs, "--model", bundle)
        for number, piece in enumerate(pieces):
            with netcdf_file(Path(outputs, f"{number}.nc"), mmap=False) as file:
                mask = file.variables["mask"][:].T == 1
            intersection += np.count_nonzero(mask & piece.picture.pmse)
            union += np.count_nonzero(mask | piece.picture.pmse)
    print(f"{split}: IoU {intersection / union:.4f}")


if __name__ == "__main__":
    main()
