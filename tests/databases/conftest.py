from contextlib import closing

import pytest

from tests.databases.driver import Driver
from tests.ddl.conftest import catalog, tracker  # noqa: F401


@pytest.fixture
def driver(task, tracker):  # noqa: F811
    with closing(Driver(task, tracker)) as driver:
        yield driver
