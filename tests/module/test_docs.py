"""The manual's transcripts and the example config are run as they stand."""

import re
import shlex
from pathlib import Path

import pytest

from harness import LIBRARY, Error

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TRANSCRIPTS = {
    f"{page.name} {number}": block
    for page in PAGES
    for number, block in enumerate(re.findall(r"```redis\n(.*?)```", page.read_text(), re.DOTALL))
}


def shown(reply):
    """The words of a reply as redis-cli prints it."""
    if isinstance(reply, list):
        return [word for item in reply for word in shown(item)] or ["(empty", "array)"]
    if isinstance(reply, Error):
        return ["(error)", *str(reply).split()]
    return (
        ["(nil)"] if reply is None else ["(integer)", str(reply)] if isinstance(reply, int) else reply.split()
    )


@pytest.mark.needs("callers")
@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_a_transcript_is_what_the_server_says(server, name):
    """`...` in a reply stands for anything, and `sk_...` in a command for the last secret shown."""
    client, secret = server.connect(), ""
    for step in ("\n" + TRANSCRIPTS[name]).split("\n> ")[1:]:
        command, *printed = (re.sub(r"\s+# .*", "", line) for line in step.splitlines())
        [reply] = client.pipeline([shlex.split(command.replace("sk_...", secret))])
        actual = " ".join(shown(reply))
        secret = next(iter(re.findall("sk_[0-9a-f]{32}", actual)), secret)
        expected = " ".join(re.sub(r'^[ \d)]*\d\) |"', "", line).strip() for line in printed)
        assert re.fullmatch(".*".join(map(re.escape, expected.split("..."))), actual), (command, actual)


def test_the_example_config_shows_every_setting_with_its_default(start):
    text = (ROOT / "redis.conf.example").read_text()
    example = start(re.sub("(?m)^loadmodule .*", f"loadmodule {LIBRARY}", text), module=False)
    defaults = start().root.map("CONFIG GET ns.*")
    assert example.root.map("CONFIG GET ns.*") == defaults
    assert set(re.findall(r"(?m)^(ns\.\S+)", text)) == set(defaults)
    assert all(f"`{name}`" in (ROOT / "docs/settings.md").read_text() for name in defaults)


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
