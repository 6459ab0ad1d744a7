"""Downloads from a loopback server, and parsing of small files in the public formats."""

import hashlib
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from uqmethods import datasets
from uqmethods.datasets import _download, public

CONTENT = b"1 2 3 4 5\n6\t7\t8\t9\t10\n\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(404 if self.server.fault == "missing" else 200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(
            {"cut": CONTENT[:5], "changed": CONTENT[::-1]}.get(self.server.fault, CONTENT)
        )

    def log_message(self, *_):
        pass


def point_at(port, monkeypatch, cache):
    digest = hashlib.sha256(CONTENT).hexdigest()
    monkeypatch.setattr(
        _download, "source_of", lambda name: (f"http://127.0.0.1:{port}/{name}", digest)
    )
    monkeypatch.setenv("UQMETHODS_DATA", str(cache))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.fault = 0, None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        point_at(server.server_port, monkeypatch, tmp_path)
        yield server
        server.shutdown()


def test_a_file_is_downloaded_once_and_again_if_damaged(server, tmp_path):
    for _ in range(2):
        X, y, groups = datasets.load_uci("power")
    assert (server.requests, groups) == (1, None)
    assert_array_equal(X, [[1, 2, 3, 4], [6, 7, 8, 9]])
    (tmp_path / "power.txt").write_text("0 0 0 0 0")
    assert datasets.load_uci("power").y.equals(y)


def test_without_the_variable_the_users_cache_is_used(server, tmp_path, monkeypatch):
    monkeypatch.delenv("UQMETHODS_DATA")
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache" / name)
    assert _download.fetch("power.txt") == tmp_path / "cache/uqmethods/power.txt"


@pytest.mark.parametrize("fault", ["missing", "cut", "changed"])
def test_a_broken_download_leaves_nothing(server, tmp_path, fault):
    server.fault = fault
    with pytest.raises(OSError, match=r"power\.txt"):
        datasets.load_uci("power")
    assert not list(tmp_path.iterdir())


def test_offline_the_error_says_what_to_do(monkeypatch, tmp_path):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        point_at(not_listening.getsockname()[1], monkeypatch, tmp_path)
        with pytest.raises(OSError, match=r"yacht\.txt.*http://127.0.0.1.*UQMETHODS_DATA"):
            datasets.load_uci("yacht")


def test_every_file_has_a_pinned_source():
    names = [file for file, _ in public.UCI.values()] + [f"tr824_{p}.txt" for p in range(131, 146)]
    for name in [*names, "airfoil_self_noise.dat", "naca0012_ladson.dat"]:
        url, sha256 = _download.source_of(name)
        assert len(sha256) == 64
        assert any(len(part) == 40 for part in url.split("/"))


@pytest.mark.parametrize(
    ("n_rows", "first"),
    [
        (1030, [87, 751, 655]),
        (768, [648, 166, 595]),
        (308, [121, 115, 286]),
        (1599, [505, 1445, 1255]),
        (9568, [6156, 8939, 6548]),
        (45730, [27343, 33875, 31047]),
    ],
)
def test_the_splits_are_the_published_ones(n_rows, first):
    training, test = datasets.standard_splits(n_rows)[0]
    assert_array_equal(test[:3], first)
    assert_array_equal(np.sort(np.r_[training, test]), np.arange(n_rows))


@pytest.fixture
def file(monkeypatch, tmp_path):
    monkeypatch.setattr(public, "fetch", lambda name: tmp_path / "file")
    return tmp_path / "file"


def test_only_the_four_lift_curves_of_a_page_are_read(file):
    sets = "".join(f" Data set \r\n {i}\r\n  2.5   .{i}\r\n -1.5  -.{i}\r\n" for i in range(1, 7))
    file.write_bytes(f" alpha, Cl\r\n{sets} Found 1 double points.\r\n".encode())
    X, y, sections = datasets.load_naca_824()
    assert (len(y), sections.nunique()) == (15 * 8, 15)
    assert_array_equal(y[:8], [-0.1, 0.1, -0.2, 0.2, -0.3, 0.3, -0.4, 0.4])
    assert X.iloc[-1].tolist() == [0.04, 0.4, 0.24, 6e6, 1, 2.5]


def test_ladsons_runs_are_groups(file):
    file.write_text('# note\nzone, t="a"\n -4.0 -.4 .01\n2.0 .2 .02\nzone, t="b"\n1.0 .1 .03\n')
    X, y, runs = datasets.load_ladson()
    assert (X["angle"].tolist(), y.tolist(), runs.tolist()) == (
        [-4, 2, 1],
        [-0.4, 0.2, 0.1],
        list("aab"),
    )


def test_sweeps_are_groups(file):
    file.write_text("header\n800 0 .3 70 .1 120\n900 0 .3 70 .1 121\n800 2 .3 70 .1 122\n")
    assert datasets.load_self_noise().groups.tolist() == [0, 0, 1]


@pytest.mark.skipif(
    "UQMETHODS_DATA" not in os.environ, reason="UQMETHODS_DATA names no filled cache"
)
def test_the_real_files(monkeypatch):
    def refuse(*_, **__):
        pytest.skip("the cache is not complete, and tests never download")

    monkeypatch.setattr("pooch.core.stream_download", refuse)
    sizes = [len(datasets.load_uci(name).y) for name in public.UCI]
    assert sizes == [1030, 768, 308, 1599, 9568, 45730]
    loaded = [datasets.load_self_noise(), datasets.load_naca_824(), datasets.load_ladson()]
    assert [(len(d.y), d.groups.nunique()) for d in loaded] == [(1503, 106), (1145, 15), (53, 3)]
