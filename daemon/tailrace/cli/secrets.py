"""Keeps a task's passwords out of logs and out of `ps`."""

from tailrace.cli.process import conceal_argument
from tailrace.config.endpoints import DatabaseEndpoint
from tailrace.config.given import PARAMETER
from tailrace.config.load import Flags
from tailrace.config.task import Task
from tailrace.observe import logs


def hide_secrets(task: Task, flags: Flags) -> None:
    for role, endpoint in (("source", task.source), ("target", task.target)):
        if isinstance(endpoint, DatabaseEndpoint):
            logs.hide(endpoint.password.get_secret_value())
        # A flag that spells out a password is remembered without its value.
        if (typed := getattr(flags, role)) and task.origin.flags[role].value is None:
            conceal_argument(typed)
    for parameter in flags.parameters or ():
        if task.origin.flags[PARAMETER + parameter.partition("=")[0]].value is None:
            conceal_argument(parameter)
