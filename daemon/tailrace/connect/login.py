"""The password for one new connection."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tailrace.config.endpoints import AuthenticationMethod, DatabaseEndpoint
from tailrace.connect import aws
from tailrace.model.errors import TailraceError, TransientError

_RDS_HOST = re.compile(r"\.([a-z]{2}(?:-[a-z]+)+-\d+)\.rds\.amazonaws\.com$")
# Logins that AWS supplies, and that have worked in this process.
_proven: set[tuple[str, str | None]] = set()


@asynccontextmanager
async def password_for(endpoint: DatabaseEndpoint) -> AsyncIterator[str]:
    """Log in within the block, which raises Tailrace's errors.

    A secret is rotated, and AWS credentials lapse for a moment, with nobody there to act. So once
    such a login has worked, a refusal is worth a retry, which reads the secret again.
    """
    uses_token = endpoint.authentication_method is AuthenticationMethod.IAM
    login = endpoint.identity, endpoint.secrets_manager_secret_id
    try:
        yield await _token(endpoint) if uses_token else endpoint.password.get_secret_value()
    except TailraceError as error:
        if login in _proven and not isinstance(error, TransientError):
            raise TransientError(error.message, hint=error.hint) from None
        raise
    if uses_token or endpoint.secrets_manager_secret_id:
        _proven.add(login)


async def _token(endpoint: DatabaseEndpoint) -> str:
    """It is signed here, and opens connections for 15 minutes."""
    region = match[1] if (match := _RDS_HOST.search(endpoint.host.lower())) else None
    async with aws.client("rds", role_arn=endpoint.service_access_role_arn, region=region) as rds:
        with aws.explained(f"sign an IAM token for {endpoint.identity}"):
            return str(
                await rds.generate_db_auth_token(endpoint.host, endpoint.port, endpoint.username)
            )
