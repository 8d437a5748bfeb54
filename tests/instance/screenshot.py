"""`python -m tests.instance.screenshot FILE`: the console of a busy instance, for the README."""

import sys
import tempfile
from pathlib import Path

from tests.instance.browsing import console, sign_in
from tests.instance.serving import Instance
from tests.support import shop
from tests.support.accounts import isolate_aws
from tests.support.process import running
from tests.support.servers import MySQL, PostgreSQL
from tests.support.source import Source
from tests.support.targets import PostgresTarget

PAGE_VIEWS = """
    CREATE TABLE page_views (id INT PRIMARY KEY, path VARCHAR(80));
    SET cte_max_recursion_depth = 1000000;
    INSERT INTO page_views
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 600000)
    SELECT i, SHA2(i, 256) FROM n;
    ANALYZE TABLE page_views
"""
SETTINGS = {"ValidationSettings": {"EnableValidation": True}}


def photograph(file, folder, mysql, postgres):
    source = Source(mysql, "shop")
    shop.create_shop(source)
    source.sql(PAGE_VIEWS)
    target = PostgresTarget(source, postgres, "warehouse")
    instance = Instance(folder)
    instance.write_task(
        "shop-to-postgres",
        source.url,
        target.url,
        ReplicationTaskSettings=SETTINGS,
        Tailrace={"MaxLoadMBps": 0.5},  # So that a load is under way for the picture.
    )
    instance.write_task("shop-to-lake", source.url, "s3://lake/raw?DataFormat=parquet")
    instance.write_task("billing-archive", source.url, "s3://lake/billing")
    with instance, shop.shop_writer(source):
        instance.start_task("shop-to-postgres")
        size = {"width": 1360, "height": 850}
        with console(instance, viewport=size, device_scale_factor=1.5) as page:
            sign_in(page)
            page.get_by_role("link", name="shop-to-postgres").click()
            page.locator(".chart").first.wait_for()
            page.wait_for_timeout(62_000)  # The charts fill.
            page.screenshot(path=file)


if __name__ == "__main__":
    isolate_aws()
    with running(MySQL(), PostgreSQL()) as servers, tempfile.TemporaryDirectory() as folder:
        photograph(sys.argv[1], Path(folder), *servers)
