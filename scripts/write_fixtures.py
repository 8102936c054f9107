"""Keep a small catalogue and model bundle as this version writes them. Run it for each new schema or bundle format."""

import lzma
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from echowatch.catalog.connection import open_read_only
from echowatch.catalog.schema import SCRIPTS
from echowatch.engines.bundle import FORMAT_VERSION, write_bundle
from echowatch.simulate.loopback import Reply, loopback_server
from echowatch.simulate.sar.feed import BOX
from tests.faults import rig
from tests.land_cover import scenes
from tests.spread_f.files import name_at, night
from tests.support.daemon import DaemonProcess, echowatch

FIXTURES = Path(__file__).parents[1] / "tests/fixtures"
RESERVOIR = [15.484, 58.485, 15.5, 58.493]


def write_catalogue(home: Path, webhook: str) -> None:
    """An event of each stream, one of them reviewed, a rejected input and undelivered alerts."""
    files = night("NSSN") | {name_at(-15): b"no picture"}
    files = {f"spread-f/{name}": content for name, content in files.items()}
    files["pmse/run.hdf5"] = rig.radar_run(rig.FIRST_DAY, slice(20, 50))
    files["insects/night.nc"] = rig.insect_night(rig.FIRST_DAY, seed=0)
    for index in range(4):
        name, content = rig.scene(rig.FIRST_DAY + 16 * 3600 + index * scenes.REPEAT_S, changed=index > 0)
        files[f"land-cover/{name}.zip"] = content
    scenes.terrain(home)
    settings = f'backend = "cpu"\nalerts.all = {{ url = "{webhook}", max_age_hours = 1e6 }}\n{rig.VALLEY}'
    settings = settings.replace(str(BOX), str(RESERVOIR))
    with closing(DaemonProcess(home, settings).wait_until_ready()) as daemon:
        rig.drop(home, files)
        daemon.wait_for_inputs(len(files) - 1, rejected=1)
        daemon.terminate()
    echowatch("review", "confirm", daemon.events()[0]["id"], "--home", home, "--reviewer", "A", "--note", "kept")
    with open_read_only(daemon.home.catalog) as db:
        db.execute("VACUUM INTO ?", (str(home / "copy.db"),))
    (FIXTURES / f"catalog-{len(SCRIPTS)}.db.xz").write_bytes(lzma.compress((home / "copy.db").read_bytes()))


def write_trivial_bundle() -> None:
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 2])] for name in ("x", "y")]
    graph = helper.make_graph([helper.make_node("Sigmoid", ["x"], ["y"])], "trivial", *ends)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9).SerializeToString()
    probes = np.array([[0, 1], [-1, 2]], np.float32)
    card = {"name": "trivial", "stream": "spread-f", "max_batch": 2}
    write_bundle(FIXTURES / f"bundle-{FORMAT_VERSION}", model, card, probes, {"y": 1 / (1 + np.exp(-probes))})


if __name__ == "__main__":
    write_trivial_bundle()
    with tempfile.TemporaryDirectory() as folder, loopback_server(lambda *_: Reply(status=503)) as url:
        write_catalogue(Path(folder, "home"), url)
