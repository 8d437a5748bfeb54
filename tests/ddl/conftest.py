from contextlib import closing

import pytest

from tests.ddl.catalog import Catalog


@pytest.fixture
def catalog(source):
    with closing(Catalog(source)) as catalog:
        yield catalog
