import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import requests
import typer

from echowatch.cli.main import app
from tests.spread_f.files import night
from tests.support.daemon import echowatch

DOCS = Path(__file__).parents[1] / "docs"


def test_status_counts_inputs_and_events(bench):
    bench.feed(night("SSN") | night("S", "SAA0K"))
    home = ("--home", bench.folder)
    assert json.loads(echowatch("status", *home, "--json").stdout)["inputs"] == {"pending": 0, "done": 4, "rejected": 0}
    assert "2, of which 1 open" in echowatch("status", *home).stdout


@pytest.mark.parametrize("command", ["events", "status", "review undo 1", "backup copy.db"])
def test_a_wrong_home_is_an_error_and_is_left_empty(tmp_path, command):
    assert "no catalogue" in echowatch(*command.split(), "--home", tmp_path, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_doctor_passes_a_fit_box_and_names_what_is_wrong_with_another(tmp_path):
    (tmp_path / "echowatch.toml").write_text('listen = "127.0.0.1:0"')
    assert "probes pass" in echowatch("doctor", "--home", tmp_path).stdout
    (tmp_path / "catalog.db").write_bytes(b"not a database" * 100)
    with (tmp_path / "echowatch.toml").open("a") as settings:
        settings.write('\n[streams.spread-f]\nmodel = "gone"\nsites.A1.sources = [{ type = "folder", path = "gone" }]')
    failed = re.findall(r"FAIL +(.+?)  ", echowatch("doctor", "--home", tmp_path, status=1).stdout)
    assert failed == ["catalogue", "spread-f folder", "spread-f model"]


def test_models_lists_and_shows_cards(tmp_path):
    card = json.loads(echowatch("models", "show", "spread-f", "--home", tmp_path).stdout)
    assert card["sha256"][:12] in echowatch("models", "--home", tmp_path).stdout


def test_the_daemon_needs_no_torch_and_training_says_what_to_install(tmp_path):
    program = "import sys; sys.modules['torch'] = None\nimport echowatch.daemon.service, echowatch.cli.main as m"
    program += "; m.main()"
    arguments = ["train", "spread-f", "--data", tmp_path, "--out", tmp_path / "bundle"]
    result = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert result.stderr.endswith('needs torch: install echowatch with its "train" extra\n')


def test_every_command_and_option_is_documented():
    page = (DOCS / "commands.md").read_text()
    for name, command in typer.main.get_command(app).commands.items():
        section = re.search(rf"(?ms)^## {name}\n(.*?)(?=^## |\Z)", page)
        assert section and command.help, name
        linked = re.findall(r"options are in \[.*?\]\((\w[\w-]*\.md)", section[1])
        text = section[1] + "".join((DOCS / page).read_text() for page in linked)
        assert [o for p in command.params for o in p.opts if o.startswith("--") and o not in text] == [], name


def test_every_metric_is_documented(start_daemon):
    daemon = start_daemon()
    names = re.findall(
        r"(?m)^# TYPE echowatch_(?!process_)(\w+)", requests.get(f"{daemon.url}/metrics", timeout=10).text
    )
    page = (DOCS / "operations.md").read_text()
    assert len(names) > 10 and [name for name in names if f"`{name}`" not in page] == []
