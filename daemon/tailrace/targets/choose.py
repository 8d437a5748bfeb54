"""Picks a task's target. Each is imported only when it is used, to start quickly."""

from tailrace.config.endpoints import MySqlEndpoint, PostgresEndpoint
from tailrace.config.task import Task
from tailrace.model.target import Target


def target_for(task: Task) -> Target:
    if isinstance(task.target, PostgresEndpoint):
        from tailrace.targets.postgres.target import PostgresTarget

        return PostgresTarget(task)
    if isinstance(task.target, MySqlEndpoint):
        from tailrace.targets.mysql.target import MySqlTarget

        return MySqlTarget(task)
    from tailrace.targets.files.target import FilesTarget

    return FilesTarget(task)
