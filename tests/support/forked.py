"""The command line in a forked process, which spares each run a second of imports."""

import multiprocessing
import os
import subprocess
import sys

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.support.preloaded"])


def _main(arguments, environment, folder, stdout, stderr, prepare):
    from tailrace.cli.main import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in enumerate([stdout, stderr], 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), descriptor)
    sys.argv = ["tailrace", *arguments]
    if prepare:
        prepare()
    main()


class Forked:
    """Behaves like subprocess.Popen, with its output appended to files.

    `prepare` is called in the child first, and has to be picklable.
    """

    def __init__(self, arguments, environment, stdout, stderr, prepare=None):
        given = arguments, environment, os.getcwd(), str(stdout), str(stderr), prepare  # noqa: PTH109
        self._process = _context.Process(target=_main, args=given)
        self._process.start()
        self.pid = self._process.pid
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("tailrace", timeout)
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)
