"""Database endpoints."""

from ipaddress import ip_address
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field, SecretStr, model_validator

from tailrace.config.document import Choice, Document, Unsupported, refuse

# What DMS records about any endpoint.
ENDPOINT_METADATA = """EndpointIdentifier EndpointArn EngineDisplayName Status CertificateArn
    KmsKeyId ExternalTableDefinition ExternalId IsReadOnly ResourceIdentifier Tags """


class SslMode(Choice):
    NONE = "none"
    REQUIRE = "require"
    VERIFY_CA = "verify-ca"
    VERIFY_FULL = "verify-full"


class AuthenticationMethod(Choice):
    PASSWORD = "password"
    IAM = "iam"


class TargetDbType(Choice):
    MULTIPLE_DATABASES = "multiple-databases"
    SPECIFIC_DATABASE = "specific-database"


class DatabaseEndpoint(Document):
    """With a Secrets Manager id, host and login may be blank until `connect.secrets.resolve`."""

    scheme: ClassVar[str]
    ignored = ENDPOINT_METADATA

    host: str = Field(default="", validation_alias="ServerName")
    port: int
    username: str = ""
    password: SecretStr = SecretStr("")
    database: str | None = Field(default=None, validation_alias="DatabaseName")
    secrets_manager_secret_id: str | None = None
    secrets_manager_access_role_arn: str | None = None
    authentication_method: AuthenticationMethod = AuthenticationMethod.PASSWORD
    service_access_role_arn: str | None = None  # Signs IAM tokens.
    ssl_mode: SslMode | None = None
    ssl_ca_file: Path | None = None
    connection_timeout: float = Field(default=10, gt=0)
    execute_timeout: float | None = Field(default=None, gt=0)
    after_connect_script: str | None = None
    initstmt: str | None = None
    max_file_size: int = Field(default=32768, ge=1, le=1048576)  # KB

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        secret = self.secrets_manager_secret_id
        verifies = self.effective_ssl_mode in (SslMode.VERIFY_CA, SslMode.VERIFY_FULL)
        uses_token = self.authentication_method is AuthenticationMethod.IAM
        refuse(
            (not self.host and not secret, "no host; put one in the URL or set ServerName"),
            (not self.username and not secret, "no user; put one in the URL or set Username"),
            (
                set(self.host) & set("@/ ") or self.host.count(":") == 1,
                "ServerName should be a host name or address alone; set Port and Username apart",
            ),
            (not 0 < self.port < 65536, "Port should be from 1 to 65535"),
            (secret and self.password, "give a password or SecretsManagerSecretId, not both"),
            (
                uses_token and (secret or self.password),
                "AuthenticationMethod iam takes no password or secret; remove it",
            ),
            (
                uses_token and self.ssl_mode is SslMode.NONE,
                "AuthenticationMethod iam needs TLS; remove SslMode, and set SslCaFile",
            ),
            (
                self.secrets_manager_access_role_arn and not secret,
                "SecretsManagerAccessRoleArn needs SecretsManagerSecretId",
            ),
            (
                self.ssl_ca_file and not verifies,
                "SslCaFile would not be used; set SslMode to verify-full or verify-ca",
            ),
            (
                self.ssl_mode is SslMode.VERIFY_CA and not self.ssl_ca_file,
                "SslMode verify-ca needs SslCaFile, the path of the CA's PEM certificate",
            ),
        )
        return self

    @property
    def effective_ssl_mode(self) -> SslMode:
        if self.ssl_mode:
            return self.ssl_mode
        # Whoever answers is handed the token itself.
        if self.authentication_method is AuthenticationMethod.IAM:
            return SslMode.VERIFY_FULL
        return SslMode.NONE if _is_loopback(self.host) else SslMode.REQUIRE

    @property
    def identity(self) -> str:
        """Says which database this is, and holds no secret."""
        host = f"[{self.host}]" if ":" in self.host else self.host.lower()
        server = f"{host}:{self.port}" if host else f"({self.secrets_manager_secret_id})"
        return f"{self.scheme}://{server}/{self.database or ''}"


class MySqlEndpoint(DatabaseEndpoint):
    scheme = "mysql"
    ignored = (
        DatabaseEndpoint.ignored
        + """EventsPollInterval CleanSourceMetadataOnMismatch ParallelLoadThreads
        skipTableSuspensionForPartitionDdl IgnoreOpenXaTransactionsCheck"""
    )
    unsupported: ClassVar = {
        "ServerTimezone": Unsupported(
            "TIMESTAMP values are carried in UTC, and DATETIME values as they are", ("utc",)
        )
    }

    port: int = 3306
    load_using_csv: bool = Field(default=True, validation_alias="loadUsingCSV")
    target_db_type: TargetDbType = TargetDbType.MULTIPLE_DATABASES

    @model_validator(mode="after")
    def _check_database(self) -> Self:
        if self.target_db_type is TargetDbType.SPECIFIC_DATABASE and not self.database:
            raise ValueError("TargetDbType specific-database needs a database; set DatabaseName")
        return self


class PostgresEndpoint(DatabaseEndpoint):
    scheme = "postgresql"
    ignored = (
        DatabaseEndpoint.ignored
        + """CaptureDdls DdlArtifactsSchema FailTasksOnLobTruncation HeartbeatEnable
        HeartbeatFrequency HeartbeatSchema PluginName SlotName BabelfishDatabaseName TrimSpaceInChar
        MapJsonbAsClob MapLongVarcharAs MapUnboundedNumericAsString DisableUnicodeSourceFilter
        loadUsingCSV"""
    )
    unsupported: ClassVar = {
        "DatabaseMode": Unsupported("use plain PostgreSQL", ("default",), refuse=True),
        "MapBooleanAsBoolean": Unsupported("TINYINT(1) stays a number"),
    }

    port: int = 5432

    @model_validator(mode="after")
    def _check_database(self) -> Self:
        if not self.database and not self.secrets_manager_secret_id:
            raise ValueError("no database; end the URL with /NAME or set DatabaseName")
        return self


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
