import pytest

from tests.mapping.rules import mapped


@pytest.fixture
def sharer(source, make_task):
    def make(name, *rules, **keys):
        keys = {"TableMappings": mapped(source, *rules)} | keys
        return make_task(ReplicationTaskIdentifier=name, **keys)

    return make
