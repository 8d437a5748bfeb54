"""The console in headless Chromium."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.instance.serving import KEY_ID, SECRET

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def console(instance, **options):
    """The page, which must throw nothing, break no content policy and load nothing from outside."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page, problems = browser.new_page(**options), []
        page.set_default_timeout(60_000)
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Policy" in line.text and problems.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(instance.url) or problems.append(sent))
        page.goto(instance.url)
        yield page
        browser.close()
    assert not problems


def sign_in(page, secret=SECRET):
    page.get_by_label("Access key ID").fill(KEY_ID)
    page.get_by_label("Secret access key").fill(secret)
    page.get_by_role("button", name="Sign in").click()
