"""The manual agrees with the code, and with itself."""

import json
import re
import tomllib
from pathlib import Path

import msgspec
import pytest

from warmrank_core.load_settings import with_overrides
from warmrank_core.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_settings_page_gives_every_setting_with_its_default():
    rows = re.findall(r"(?m)^\| `([a-z_0-9.]+)` \| (?:`(.+?)` )?\|", (ROOT / "docs/settings.md").read_text())
    defaults = {}
    for section, value in json.loads(msgspec.json.encode(Settings())).items():
        defaults |= (
            {f"{section}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {section: value}
        )
    assert {name: json.loads(default or "null") for name, default in rows} == defaults


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_settings_examples_load(page):
    text = page.read_text()
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    for example in re.findall(r"(?ms)^```toml\n(.*?)^```$", text):
        assert with_overrides(Settings(), tomllib.loads(example)) != Settings()
