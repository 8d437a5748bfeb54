import pytest

from tests.instance.browsing import CHROMIUM, console, sign_in
from tests.instance.serving import fault, wait_equal
from tests.support.source import backquoted
from tests.support.waiting import wait_until

MARKUP = "<img src=x><b>bold</b>"


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_a_task_is_run_from_the_console_and_names_stay_text(shared, source, target):
    source.sql(f"CREATE TABLE {backquoted(MARKUP)} (id INT PRIMARY KEY, day DATE)")
    source.sql("CREATE TABLE items (id INT PRIMARY KEY); INSERT INTO items VALUES (1), (2)")
    shared.write_task("shown", source.url, target.url)

    with console(shared) as page:

        def press(name):
            page.get_by_role("button", name=name, exact=True).click()

        def see(selector, text):
            page.locator(selector, has_text=text).first.wait_for()

        sign_in(page, "wrong")
        see("#login-error", "not this instance's key pair")
        sign_in(page)
        page.get_by_role("link", name="shown").click()
        see("h1", "shown")
        press("Start")
        see(".sentence", "Streaming")
        see("th.name", MARKUP)
        see(".buffers", "Sorter")
        page.locator(".chart path.line[d^=M]").first.wait_for(state="attached")

        with fault("InvalidParameterCombinationException", "EnableValidation"):
            shared.dms.reload_tables(
                ReplicationTaskArn=shared.described()["shown"]["ReplicationTaskArn"],
                TablesToReload=[{"SchemaName": source.name, "TableName": "items"}],
                ReloadOption="validate-only",
            )

        with target.connect() as connection:
            connection.execute("DELETE FROM items")
        press(f"Reload {source.name}.items")
        press("Reload")
        wait_equal(source, target)

        press("Stop")
        see(".pill", "Stopped")
        source.sql("INSERT INTO items VALUES (3)")
        press("Resume")
        wait_equal(source, target)

        # PostgreSQL has no such day, so the table is suspended.
        source.sql(
            "SET sql_mode = 'ALLOW_INVALID_DATES';"
            f"INSERT INTO {backquoted(MARKUP)} VALUES (1, '2024-02-30')"
        )
        see("tr.notes", "InvalidDates")
        press(f"Retry {source.name}.{MARKUP}")
        wait_until(lambda: shared.events("console action")[-1]["action"] == "retry")
        see("tr.notes", "InvalidDates")
        assert page.locator("main img, main b").count() == 0

        page.set_viewport_size({"width": 360, "height": 740})
        assert page.evaluate("() => document.documentElement.scrollWidth") == 360
        page.get_by_label("Find a table").fill("ITEMS")
        page.locator("tr.notes").wait_for(state="detached")
        press("Stop")
        see(".pill", "Stopped")
        press("Sign out")
        page.get_by_label("Secret access key").wait_for()
        assert "shown" not in page.content()
