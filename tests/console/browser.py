import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from tests.system.deployment import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


@asynccontextmanager
async def open_page(**options):
    """A page in the machine's Chromium. Any uncaught error or broken policy fails the block."""
    names = "chromium", "chromium-browser", "google-chrome"
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "These tests need Chromium on PATH. On Debian: apt install chromium"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=["--disable-quic"])
        page, errors = await browser.new_page(**options), []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", errors.append)
        page.on("console", lambda line: "status of 4" in line.text or errors.append(line.text))
        yield page
        assert [error for error in errors if "net::ERR_" not in str(error)] == []
