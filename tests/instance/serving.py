"""`tailrace serve` in a subprocess, and the clients that reach it."""

import json
import os
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager
from urllib.parse import urlsplit

import boto3
import psutil
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from botocore.validate import validate_parameters

from tests.support.accounts import HOST, REGION
from tests.support.task import TAILRACE, assert_no_secret, table_mappings
from tests.support.waiting import wait_until

KEY_ID, SECRET = "instance-test", "instance-secret-5be207"
QUICKLY = {"Delay": 0.1, "MaxAttempts": 1200}
# For endpoints that are never connected to.
LOGIN = {"ServerName": HOST, "Port": 9, "Username": "u", "DatabaseName": "d"}


class Instance:
    """`with` starts it, and at the end stops it and checks that its log holds no secret."""

    def __init__(self, folder, *arguments, **environment):
        self.tasks, self.state, self.log = folder / "tasks", folder / "state", folder / "serve.log"
        self.tasks.mkdir(parents=True, exist_ok=True)
        self.command = [*TAILRACE, "serve", "--tasks", self.tasks, "--state-dir", self.state]
        self.command += ["--listen", f"{HOST}:0", *arguments]
        self.environment = {
            **os.environ,
            "XDG_STATE_HOME": str(folder / "xdg"),
            "TAILRACE_ACCESS_KEY_ID": KEY_ID,
            "TAILRACE_SECRET_ACCESS_KEY": SECRET,
            **environment,
        }
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.stop()
        log = self.log.read_text()
        print(log[-6000:])
        assert_no_secret(log.encode(), self.log)
        assert SECRET not in log
        assert "Traceback" not in log

    def start(self):
        with self.log.open("ab") as log:
            earlier = len(self.events("listening"))
            self.process = subprocess.Popen(self.command, env=self.environment, stderr=log)

        def listening():
            assert self.process.poll() is None, self.log.read_text()
            return self.events("listening")[earlier:]

        self.url = wait_until(listening)[0]["url"]
        self.dms = self.client()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(90) == 0

    def refusal(self, *arguments, **environment):
        """What a start that must fail says."""
        done = subprocess.run(
            [*self.command, *arguments],
            env=self.environment | environment,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == 2, done.stderr
        return done.stderr

    def events(self, name):
        lines = self.log.read_text().split("\n")[:-1]
        events = [json.loads(line) for line in lines if line.startswith("{")]
        return [event for event in events if event["event"] == name]

    def children(self):
        return psutil.Process(self.process.pid).children()

    def client(self, key_id=KEY_ID, secret=SECRET, **options):
        """Every reply that it gets must fit botocore's model of DMS, and hold no password."""
        client = boto3.client(
            "dms",
            REGION,
            endpoint_url=self.url,
            aws_access_key_id=key_id,
            aws_secret_access_key=secret,
            config=Config(retries={"total_max_attempts": 1}, parameter_validation=False),
            **options,
        )

        def check(http_response, model, **_):
            assert_no_secret(http_response.content, model.name)
            if http_response.status_code == 200:
                validate_parameters(json.loads(http_response.content), model.output_shape)

        client.meta.events.register("after-call", check)
        return client

    def http(self, path, body=None, headers=()):
        """The status, the headers and the body."""
        request = urllib.request.Request(self.url + path, body, dict(headers))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            reply = opener.open(request, timeout=60)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return reply.status, reply.headers, reply.read().decode()

    @property
    def arn(self):
        (instance,) = self.dms.describe_replication_instances()["ReplicationInstances"]
        return instance["ReplicationInstanceArn"]

    def endpoint(self, name, role="source", **keys):
        keys = {"EngineName": "mysql"} | keys
        made = self.dms.create_endpoint(EndpointIdentifier=name, EndpointType=role, **keys)
        return made["Endpoint"]["EndpointArn"]

    def create_task(self, name, source_arn, target_arn, **keys):
        defaults = {
            "MigrationType": "full-load-and-cdc",
            "TableMappings": json.dumps(table_mappings("d")),
            "ReplicationInstanceArn": self.arn,
        }
        return self.dms.create_replication_task(
            ReplicationTaskIdentifier=name,
            SourceEndpointArn=source_arn,
            TargetEndpointArn=target_arn,
            **defaults | keys,
        )["ReplicationTask"]["ReplicationTaskArn"]

    def write_task(self, name, source_url, target_url, **keys):
        document = {"SourceEndpoint": source_url, "TargetEndpoint": target_url} | keys
        draft = self.tasks / ".draft"
        draft.write_text(json.dumps(document))
        draft.rename(self.tasks / f"{name}.json")

    def described(self):
        """The tasks, by name."""
        tasks = self.dms.describe_replication_tasks()["ReplicationTasks"]
        return {task["ReplicationTaskIdentifier"]: task for task in tasks}

    def start_task(self, name, start_type="start-replication", **keys):
        arn = self.described()[name]["ReplicationTaskArn"]
        self.dms.start_replication_task(
            ReplicationTaskArn=arn, StartReplicationTaskType=start_type, **keys
        )
        return arn

    def wait(self, waiter, name, value):
        filters = [{"Name": name, "Values": [value]}]
        self.dms.get_waiter(waiter).wait(Filters=filters, WaiterConfig=QUICKLY)

    def wait_for(self, name, status):
        def reached():
            task = self.described().get(name, {})
            return task.get("Status") == status and task

        return wait_until(reached, 120, f"{name} to be {status}", interval=0.1)

    def tested(self, endpoint_arn):
        """The connection, once its test has ended."""
        self.dms.test_connection(ReplicationInstanceArn=self.arn, EndpointArn=endpoint_arn)
        filters = [{"Name": "endpoint-arn", "Values": [endpoint_arn]}]

        def ended():
            (connection,) = self.dms.describe_connections(Filters=filters)["Connections"]
            return connection["Status"] != "testing" and connection

        return wait_until(ended, 120, interval=0.1)


def endpoint_keys(url):
    """CreateEndpoint's keys for a database's URL."""
    parts = urlsplit(url)
    return {
        "EngineName": "postgres" if parts.scheme == "postgresql" else "mysql",
        "ServerName": parts.hostname,
        "Port": parts.port,
        "Username": parts.username,
        "Password": parts.password,
        "DatabaseName": parts.path.strip("/"),
    }


@contextmanager
def fault(code, text=""):
    with pytest.raises(ClientError) as raised:
        yield raised
    error = raised.value.response["Error"]
    assert error["Code"] == code and text in error["Message"], error


def wait_equal(source, target):
    def is_equal():
        names = source.tables()
        return target.tables() == names and all(target.rows(t) == source.rows(t) for t in names)

    wait_until(is_equal, 60, "the target to equal the source", interval=0.2)
