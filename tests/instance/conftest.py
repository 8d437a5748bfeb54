import pytest

from tests.instance.serving import Instance


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    """One instance for the tests that need none of their own. Each uses names of its own."""
    folder = tmp_path_factory.mktemp("shared")
    (folder / "files").mkdir()
    environment = {"TAILRACE_METRICS_TOKEN": "metrics-token", "HOST_ONLY": "host-only-value"}
    with Instance(folder, "--files-root", folder / "files", **environment) as instance:
        instance.files = folder / "files"
        yield instance
