from contextlib import closing

import pytest

from tests.ddl.catalog import Catalog
from tests.ddl.tracker import Tracker


@pytest.fixture
def catalog(source):
    with closing(Catalog(source)) as catalog:
        yield catalog


@pytest.fixture
def tracker(source, catalog):
    tracker = Tracker(source, catalog)
    tracker.reset()
    return tracker
