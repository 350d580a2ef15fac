import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants
from support import lrkit

from lrkit.core.errors import LrkitError
from lrkit.experiment.model_dir import ModelDir, find_model

MODEL, COMMIT = Path(__file__).parent / "format1", "c0ffee00" * 5


class Hub(BaseHTTPRequestHandler):
    """The three kinds of request that a download makes, for the one repository `ada/lips`."""

    def do_GET(self):
        files, path = self.server.files, unquote(urlsplit(self.path).path)
        self.server.asked.append(path)
        headers, status = {"X-Repo-Commit": COMMIT}, self.server.status
        if "/ada/lips" not in path:
            status, headers, body = 404, {"X-Error-Code": "RepoNotFound"}, b""
        elif "/tree/" in path:
            listing = [
                {"type": "file", "path": n, "size": len(b), "oid": digest(b)}
                for n, b in files.items()
            ]
            body = json.dumps(listing).encode()
        elif path.startswith("/api/"):
            names = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "ada/lips", "sha": COMMIT, "siblings": names}).encode()
        else:
            body = files[path.partition(f"{COMMIT}/")[2]]
        self.send_response(status)
        for key, value in (headers | {"ETag": digest(body), "Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


def digest(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        files = (path for path in MODEL.rglob("*") if path.is_file())
        server.files = {str(path.relative_to(MODEL)): path.read_bytes() for path in files}
        server.asked, server.status, url = [], 200, f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name, value in {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": constants.DEFAULT_ETAG_TIMEOUT,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_repository_gives_its_model_and_nothing_else_and_then_works_from_the_cache(hub):
    own = dict(hub.files)
    hub.files |= {"setup.py": b"pass", "checkpoints/last.safetensors": b"large"}
    found = find_model("ada/lips")
    files = (path for path in found.rglob("*") if path.is_file())
    assert {str(path.relative_to(found)): path.read_bytes() for path in files} == own
    assert ModelDir(found).load("recognizer")
    hub.status = 503
    assert find_model("ada/lips") == found


def test_commands_take_a_repository_as_their_model(hub):
    lrkit("export", "--model", "ada/lips")
    assert Path("model.onnx").exists()
    Path("text.txt").write_text("kasu fume\nfume safo\n")
    lrkit("lm", "ngram", "text.txt", "--model", "ada/lips", "--out", "lm.arpa")
    assert "kasu fume" in Path("lm.arpa").read_text()


def test_another_toolkits_weights_are_not_fetched(hub):
    del hub.files["model.json"]
    with pytest.raises(LrkitError, match=r"ada/lips: .* no lrkit model"):
        find_model("ada/lips")
    assert not any("safetensors" in path for path in hub.asked)


def test_a_failure_names_the_model_and_both_places(hub):
    with pytest.raises(LrkitError, match=r"bo/lips: no such directory here, .* no such model"):
        find_model("bo/lips")
    hub.status = 503
    with pytest.raises(LrkitError, match=r"ada/lips: no such directory here, .* failed: .*503"):
        find_model("ada/lips")


@pytest.mark.parametrize(
    "name", ["exp/lite", "./ada/lips", "ada/lips/", "a/b/c", "lite", "mine/lite", Path("ada/lips")]
)
def test_a_path_is_never_sent_to_the_hub(hub, name):
    Path("mine").mkdir()
    with pytest.raises(LrkitError, match="no such model directory"):
        find_model(name)
    Path("ada/lips").mkdir(parents=True)
    assert find_model("ada/lips") == Path("ada/lips") and not hub.asked
