"""Each way to get the library gives one that loads and serves outside the checkout."""

import os
import subprocess
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.timeout(900)


def check_serves(start, library):
    server = start(f"loadmodule {library}", module=False)
    assert server.root("NS.SET k v") == "OK" and server.root("KEYS *") == ["default:k"]


def test_make_install(start, tmp_path):
    subprocess.run(["make", "install", f"DESTDIR={tmp_path}", "PREFIX=/opt/x"], cwd=ROOT, check=True)
    check_serves(start, tmp_path / "opt/x/lib/redis/modules/libredis_ns.so")


def test_make_dist(start, tmp_path):
    subprocess.run(["make", "dist"], cwd=ROOT, check=True)
    with tarfile.open(max((ROOT / "dist").glob("*.tar.gz"), key=os.path.getmtime)) as archive:
        archive.extractall(tmp_path)
    [unpacked] = tmp_path.iterdir()
    assert (unpacked / "LICENSE").exists() and (unpacked / "redis.conf.example").exists()
    check_serves(start, unpacked / "libredis_ns.so")


def test_a_build_from_a_git_url(start, tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT.as_uri(), tmp_path], check=True)
    subprocess.run(
        ["cargo", "build", "--release", "--locked", "--target-dir", "target"], cwd=tmp_path, check=True
    )
    check_serves(start, tmp_path / "target/release/libredis_ns.so")


def test_cargo_package():
    assert subprocess.run(["cargo", "package", "--locked", "--allow-dirty"], cwd=ROOT).returncode == 0
