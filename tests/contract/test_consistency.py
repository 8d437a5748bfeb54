"""What a reader of a database target sees, and what a second writer meets."""

import signal
import time

from tests.support.equality import assert_equal
from tests.support.kinds import DATABASE_TARGETS, on_targets
from tests.support.proxy import Proxy
from tests.support.shop import MONEY, STRAY_ORDERS, create_shop, shop_writer

pytestmark = on_targets(*DATABASE_TARGETS)


def test_readers_see_only_committed_states_while_links_are_cut(source, target, make_task):
    create_shop(source, customers=100)
    money = source.sql(MONEY)
    with Proxy(source.server) as upstream, Proxy(target.server) as downstream:
        task = make_task(
            SourceEndpoint=upstream.reroute(source.url),
            TargetEndpoint=downstream.reroute(target.url),
            ReplicationTaskSettings={"ErrorBehavior": {"RecoverableErrorInterval": 0.1}},
        )
        with shop_writer(source):
            task.start().wait_streaming()
            for proxy in (upstream, downstream, downstream):
                starts = len(task.events("connected"))
                proxy.cut()
                while len(task.events("connected")) == starts and task.running:
                    assert target.sql(MONEY) == money
                for _ in range(10):
                    assert (target.sql(MONEY), target.sql(STRAY_ORDERS)) == (money, [(0,)])
                    time.sleep(0.02)
        task.terminate()
        task.catch_up()
    assert_equal(source, target)


def test_a_second_copy_is_refused_and_an_old_one_cannot_write(source, target, make_task):
    source.sql("CREATE TABLE t (a INT)")
    with Proxy(target.server) as proxy:
        old, new = make_task(TargetEndpoint=proxy.reroute(target.url)), make_task()
        old.start().wait_streaming()
        assert "another copy" in new.catch_up(expect=1).stderr

        old.process.send_signal(signal.SIGSTOP)
        proxy.cut()
        source.sql("INSERT INTO t VALUES (1)")
        new.start().wait_until(lambda: target.rows("t"))
        old.process.send_signal(signal.SIGCONT)
        old.wait_until(lambda: "another copy" in old.log.read_text())
    assert target.rows("t") == [(1,)]
