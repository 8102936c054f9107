"""The models and the stored scans of echowatch 0.3, whose network had a finer level and knew no reflectivity."""

import json
import zlib

import numpy as np

from echowatch.engines.cpu import load_cpu_engine
from echowatch.ingest.insects.scans import to_observations, whole_scans
from echowatch.simulate.insects.radar import HPAR
from echowatch.training.datasets.store import Dataset, Sample
from echowatch.training.export import export_bundle
from echowatch.training.insects.network import EarlierInsectNet
from echowatch.training.insects.scores import detect_recording, reflectivity_recording
from echowatch.training.run import plan_for, train_network


def test_an_earlier_model_serves_on_reflectivity_and_can_be_fine_tuned(tmp_path, insect_engine):
    probes, card = insect_engine.bundle.probe_input, {"stream": "insects", "name": "insects-compact", "max_batch": 8}
    earlier = export_bundle(EarlierInsectNet().eval(), probes, card, tmp_path / "earlier")
    assert detect_recording(load_cpu_engine(earlier), reflectivity_recording((0, 0))).coverage
    arrays = {"masks": np.zeros((0, 192, 224), bool), "kinds": np.zeros(0, int), "labelled": np.ones(224, bool)}
    dataset = Dataset(tmp_path, "insects", {}, [Sample("a", "a", arrays | {"input": probes[0]}, split="train")], "")
    plan = plan_for("insects", dataset, earlier, ["steps=1", "simulated=0"], 0, 1)
    assert isinstance(train_network(plan, dataset, tmp_path)[0], EarlierInsectNet)


def test_counts_are_stored_as_they_were():
    (observation,) = to_observations("site", whole_scans(HPAR, np.array([1e9]), 66, np.ones((1, 175))))
    header, _, body = zlib.decompress(observation.payload).partition(b"\n")
    fields = "heights_m presence area_km2 latitude longitude altitude_m wavelength_cm fault"
    assert (" ".join(json.loads(header)), len(body)) == (fields, 5 * 8 + 2 + 2 * 175)
