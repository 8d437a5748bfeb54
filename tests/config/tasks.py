import json
import traceback
from pathlib import Path

import pytest

from tailrace.config.load import load_task
from tailrace.model.errors import ConfigError

REPOSITORY = Path(__file__).parents[2]
SOURCE, TARGET = "mysql://u@db/shop", "postgresql://u@pg/dw"
ENDPOINTS = f"SourceEndpoint: {SOURCE}\nTargetEndpoint: {TARGET}\n"


def load(**keys):
    document = {"SourceEndpoint": SOURCE, "TargetEndpoint": TARGET} | keys
    return load_text(json.dumps(document), "shop.json")


def load_text(text, name="shop.yaml"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_task(name)


def refusal(action, *args, **keys):
    """The error, with everything that a traceback would print of its causes."""
    with pytest.raises(ConfigError) as caught:
        action(*args, **keys)
    return "".join(traceback.format_exception(caught.value, limit=0))
