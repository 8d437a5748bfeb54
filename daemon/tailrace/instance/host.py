"""The instance: the tasks of its folder, and whatever was created through its API."""

import asyncio
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog

from tailrace.config.given import ROLES
from tailrace.config.load import load_task
from tailrace.config.state_folder import last_folder, read_origin
from tailrace.instance.child import Child
from tailrace.instance.confinement import confined_endpoint, confined_task, unused_roles
from tailrace.instance.definition import Definition, read_definition
from tailrace.instance.faults import AlreadyExists, NotFound, QuotaExceeded
from tailrace.instance.hosted import HostedTask
from tailrace.instance.shelf import Record, Shelf, file_name, write_private
from tailrace.model.errors import ConfigError, TailraceError
from tailrace.model.progress import StartType

log = structlog.get_logger()

MAX_TASKS = 100
_SUFFIXES = (".yaml", ".yml", ".json")
_API_FILE = "api-task.json"
_RESUME_GAP_SECONDS = 0.25  # So that a hundred tasks don't all start at once.


class Host:
    def __init__(self, tasks_folder: Path, folder: Path, files_root: Path | None) -> None:
        self.folder = folder
        self.started = time.time()
        # Each shelf but `_runs` is by ARN.
        self.endpoints = Shelf(folder / "endpoints")
        self.certificates = Shelf(folder / "certificates")
        self.tags = Shelf(folder / "tags")
        self.connections: dict[str, Record] = {}
        self.tasks: dict[str, HostedTask] = {}  # By name.
        self.notices: list[str] = []  # Why some files are not among the tasks.
        # Held while anything is created, changed, started or removed.
        self.changing = asyncio.Lock()
        self.probes: dict[Child, asyncio.Task[None]] = {}  # Tests of connections.
        self._tasks_folder = tasks_folder
        self._files_root = files_root
        self._created = Shelf(folder / "created")
        self._runs = Shelf(folder / "runs")
        self._files: dict[Path, tuple[int, Definition | None]] = {}

    async def open(self) -> None:
        for record in self._created.values():
            self._host(self._definition(record))
        await self.scan()
        for name in self._runs.keys() - self.tasks.keys():
            del self._runs[name]  # Or a later file of that name would start by itself.
        await asyncio.gather(*(task.refresh() for task in self.tasks.values()))
        delay = 0.0
        for task in self.tasks.values():
            if task.definition.from_api and task.run.wanted:
                try:
                    self.write_task(task.definition.record)
                except TailraceError as error:  # --files-root may have changed.
                    task.fail(error.message, error.hint)
            delay += _RESUME_GAP_SECONDS * task.resume_if_wanted(delay)

    async def close(self) -> None:
        async with self.changing:
            for child in self.probes:
                child.stop()
            await asyncio.gather(*(t.close() for t in self.tasks.values()), *self.probes.values())

    def task(self, arn: str) -> HostedTask:
        for task in self.tasks.values():
            if task.definition.arn == arn:
                return task
        raise NotFound("no task has that ARN", hint="see describe-replication-tasks")

    def all_endpoints(self) -> list[Record]:
        of_files = [each for task in self.tasks.values() for each in task.definition.endpoints]
        return [*self.endpoints.values(), *of_files]

    def endpoint(self, arn: str) -> Record:
        for endpoint in self.all_endpoints():
            if endpoint["EndpointArn"] == arn:
                return endpoint
        raise NotFound("no endpoint has that ARN", hint="see describe-endpoints")

    def users_of(self, endpoint_arn: str) -> list[HostedTask]:
        return [
            t for t in self.tasks.values() if endpoint_arn in endpoint_arns(t.definition.record)
        ]

    def ca_file(self, certificate_arn: str) -> Path:
        if certificate_arn not in self.certificates:
            raise NotFound("no certificate has that ARN", hint="see describe-certificates")
        return self.folder / "certificates" / f"{file_name(certificate_arn)}.pem"

    def confined(self, endpoint: Record) -> Record:
        certificate = endpoint.get("CertificateArn")
        ca_file = self.ca_file(certificate) if certificate else None
        return confined_endpoint(endpoint, self._files_root, ca_file)

    def save_endpoint(self, endpoint: Record) -> None:
        self.confined(endpoint)
        self.endpoints[endpoint["EndpointArn"]] = endpoint
        if caveat := unused_roles(endpoint):
            log.warning(caveat, endpoint=endpoint["EndpointIdentifier"])

    def caveats(self, *arns: str) -> list[str]:
        """What these endpoints were given that has no effect. DMS's replies have no warnings."""
        found = (unused_roles(self.endpoints[arn]) for arn in arns if arn in self.endpoints)
        return [caveat for caveat in found if caveat]

    def write_task(self, record: Record, draft: Path | None = None) -> None:
        """The file that a task of the API runs from. It is checked anew before every start."""
        source, target = (self.confined(self.endpoints[arn]) for arn in endpoint_arns(record))
        task = self._definition(record)
        write_private(draft or task.file, confined_task(record, source, target, task.state_folder))

    async def start(self, task: HostedTask, start_type: StartType, flags: dict[str, str]) -> None:
        await task.refresh()
        task.require_idle("start")
        if task.definition.from_api:
            self.write_task(task.definition.record)
        task.start(start_type, flags)

    async def save_task(self, record: Record, old: HostedTask | None = None) -> HostedTask:
        """Check and keep a task of the API, as a new one or in the place of `old`."""
        definition = self._definition(record)
        is_new_name = not old or old.definition.name != definition.name
        if not old and len(self.tasks) >= MAX_TASKS:
            raise QuotaExceeded(f"an instance hosts up to {MAX_TASKS} tasks", hint="delete one")
        if not old and any(t.definition.arn == definition.arn for t in self.tasks.values()):
            raise AlreadyExists("a task has that ResourceIdentifier already")
        if is_new_name:
            self._require_free(definition.name, old)
        with self._draft() as draft:
            self.write_task(record, draft)
            await asyncio.to_thread(load_task, str(draft))
        self.write_task(record)
        self._created[definition.arn] = record
        if old and not is_new_name:
            old.definition = definition
            return old
        if old:
            await self._drop(old)
        self._runs.pop(definition.name, None)
        return self._host(definition)

    async def delete_task(self, task: HostedTask) -> None:
        del self._created[task.definition.arn]
        self.tags.pop(task.definition.arn, None)
        await self._drop(task)
        await asyncio.to_thread(shutil.rmtree, task.definition.file.parent, ignore_errors=True)

    async def scan(self) -> None:
        """Follow the folder. A task that is running keeps the definition it started with."""
        try:
            found = await asyncio.to_thread(self._read_files)
        except OSError as error:
            self._tell([f"can't read {self._tasks_folder}: {error.strerror}"])
            return
        wanted: dict[str, Definition] = {}
        notices = []
        # A newcomer never takes a name, or the last place, from a file that has it.
        hosted = {task.definition.file: task for task in self.tasks.values()}
        room = MAX_TASKS - len(self._created)
        ran = {run.get("file") for run in self._runs.values()}
        for each in sorted(found, key=lambda d: (d.file not in hosted, str(d.file) not in ran)):
            holder = self.tasks.get(each.name)
            if (own := hosted.get(each.file)) and own.is_active:
                wanted[own.definition.name] = own.definition
            elif each.name in wanted or each.arn in self._created or _is_fixed(holder):
                notices.append(f"{each.file.name} is left out: another task is named {each.name}")
            elif len(wanted) >= room:
                notices.append(f"{each.file.name} is left out: {MAX_TASKS} tasks are the most")
            else:
                wanted[each.name] = each
        for name, task in list(self.tasks.items()):
            if name not in wanted and not _is_fixed(task):
                await self._drop(task)
        for name, definition in wanted.items():
            (self.tasks.get(name) or self._host(definition)).definition = definition
        self._tell(notices)

    def _read_files(self) -> list[Definition]:
        files = {}
        for file in sorted(self._tasks_folder.iterdir()):
            if file.suffix.lower() not in _SUFFIXES or file.name.startswith("."):
                continue
            version, known = 0, self._files.get(file)
            with suppress(OSError):  # Its definition says why.
                version = file.stat().st_ctime_ns
            with suppress(FileNotFoundError):
                # The mistake may be in a file that this one names.
                if known and known[0] == version and not (known[1] and known[1].problem):
                    files[file] = known
                else:
                    files[file] = (version, read_definition(file))
        self._files = files
        return [definition for _, definition in files.values() if definition]

    def _tell(self, notices: list[str]) -> None:
        for notice in notices:
            if notice not in self.notices:
                log.warning(notice)
        self.notices = notices

    def _host(self, definition: Definition) -> HostedTask:
        task = self.tasks[definition.name] = HostedTask(definition, self._runs)
        return task

    async def _drop(self, task: HostedTask) -> None:
        del self.tasks[task.definition.name]
        await task.close()
        self._runs.pop(task.definition.name, None)

    def _definition(self, record: Record) -> Definition:
        folder = self.folder / "tasks" / file_name(record["ReplicationTaskArn"])
        return Definition(record, folder / _API_FILE, folder / "state", from_api=True)

    def _require_free(self, name: str, renamed: HostedTask | None) -> None:
        for other, task in self.tasks.items():
            if other.lower() == name.lower() and task is not renamed:  # As filters compare them.
                raise AlreadyExists(f"a task is named {other} already")
        # `tailrace stop NAME` must go on meaning the task that the host's own user ran.
        try:
            origin = read_origin(last_folder(name))
        except TailraceError:
            return
        if origin and not (origin.file and origin.file.name == _API_FILE):
            raise AlreadyExists(f"a task named {name} has run on this host", hint="choose another")

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        draft = self.folder / ".draft.json"
        try:
            yield draft
        except ConfigError as error:
            raise ConfigError(error.message.replace(f"{draft}: ", ""), hint=error.hint) from None
        finally:
            draft.unlink(missing_ok=True)


def endpoint_arns(task: Record) -> list[str]:
    return [task.get(f"{role.title()}EndpointArn", "") for role in ROLES]


def _is_fixed(task: HostedTask | None) -> bool:
    """Whether the task stays as it is, whatever the folder holds."""
    return task is not None and (task.definition.from_api or task.is_active)
