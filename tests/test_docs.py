"""The examples of handlers in the docs run, and the docs' links lead somewhere."""

import re
from pathlib import Path

import pytest

from drainline.testing import MemoryPool

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(compile(code, page, "exec"), names)
    return names


async def test_the_readmes_handler_counts():
    async with MemoryPool(examples("README.md")["pool"]) as mem:
        done = [await mem.client.ask("s1", {"text": "hello"}) for _ in range(2)]
    assert done[1].output == {"text": "That was message 2."}


async def test_the_guide_to_handlers_passes_its_own_test(capsys):
    await examples("docs/handlers.md")["test_chat_remembers"]()
    assert "s1 left: fenced" in capsys.readouterr().out


async def test_the_refund_in_the_guide_to_effects_survives_a_crash():
    async with MemoryPool(examples("docs/effects.md")["pool"]) as mem:
        mem.crash(effect="refund", at="after_call")
        sent = await mem.client.submit("s1", "refund order 7")
        await sent.signal("approval", True, wait_id=(await sent.waiting()).wait_id)
        done = await sent.result()
    assert (done.outcome, [effect["status"] for effect in done.effects]) == (
        "completed",
        ["happened"],
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings(page):
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if not anchor:
            continue
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
