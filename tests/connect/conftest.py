from tests.support.aws_mock import moto  # noqa: F401
