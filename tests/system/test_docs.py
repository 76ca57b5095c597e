"""The manual's commands work as they are written."""

import re

from tests.services import program
from tests.system.deployment import Deployment
from tests.system.shell_blocks import run_blocks, shell_blocks


def test_your_logs_leads_from_a_csv_to_a_served_ranking(tmp_path):
    program("curl")
    with Deployment(tmp_path) as site:
        printed = run_blocks(site, shell_blocks("docs/your-logs.md"))
        assert site.commands[0].pids() == []
    assert "query.device" in printed and "shown.price" in printed
    assert re.search(r"Against logged order: AUC .*, better", printed)
    assert '{"request_id":"search-1","version":1,"items":[{"item_id":"app' in printed
    assert '{"accepted":2,"refused":[]}' in printed


def test_the_readme_leads_from_events_to_a_served_ranking(tmp_path):
    program("curl")
    with Deployment(tmp_path) as site:
        printed = run_blocks(site, shell_blocks("README.md"))
        assert site.commands[0].pids() == []
    assert "Version 1, promoted" in printed
    assert printed.count('"version":1,"items":[{"item_id":"app') == 2
