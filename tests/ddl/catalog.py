"""The daemon's catalogue, without `await`."""

import asyncio

from pydantic import SecretStr

from tailrace.config.endpoints import MySqlEndpoint, SslMode
from tailrace.connect.mysql import MySql
from tailrace.model.schema import TableName
from tailrace.source import catalog
from tests.support.accounts import HOST, SOURCE_PASSWORD, SOURCE_USER


class Catalog:
    def __init__(self, source):
        self._source = source
        self._runner = asyncio.Runner()
        endpoint = MySqlEndpoint.model_construct(
            host=HOST,
            port=source.server.port,
            username=SOURCE_USER,
            password=SecretStr(SOURCE_PASSWORD),
            ssl_mode=SslMode.NONE,
        )
        self._connection = self._runner.run(MySql.connect(endpoint))
        self._runner.run(self._connection.query(catalog.CATALOG_SESSION))
        self.server = self.ask(catalog.describe_server)

    def ask(self, function, *arguments):
        return self._runner.run(function(self._connection, *arguments))

    def describe(self, table):
        name = table if isinstance(table, TableName) else TableName(self._source.name, table)
        return self.ask(catalog.describe, name)

    def close(self):
        self._connection.abort()
        self._runner.close()
