"""Builds of the server that are not at hand, by a disguise of the one that is."""

from pathlib import Path

import pytest

import harness
from harness import LIBRARY, Error
from harness.ways import tenant

DISGUISE = Path(harness.__file__).with_name("disguise.c")


def test_the_module_works_with_an_allocator_that_aligns_to_eight_bytes(start):
    server = start(module=False)
    server.load_c_module(DISGUISE, LIBRARY, "0")
    assert tenant(server, "a").pipeline(["SET k v", "KEYS *"]) == ["OK", ["k"]]


def test_a_release_whose_scripts_a_filter_would_corrupt_is_refused(start):
    server = start(module=False)
    with pytest.raises(Error):
        server.load_c_module(DISGUISE, LIBRARY, "070007")
    assert "needs Redis 7.0.8 or later" in server.log and server.root("PING") == "PONG"
