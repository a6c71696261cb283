"""The command line in real processes, forked from one that has done the slow imports."""

import multiprocessing
import os
import resource
import shlex
import signal
import sys
import time
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["lit_d2l.cli.tuning", "lit_d2l.report.run_page", "torch._dynamo"])
_NOBODY = 65534


def _run(line, folder, log, largest_file, unprivileged):
    from lit_d2l.cli.main import main

    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts `make test &` ignoring it
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(descriptor, stream.fileno())
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    if unprivileged and os.getuid() == 0:  # root may write anywhere
        from lit_d2l.runs import folders

        claim = folders.locked
        folders.locked = lambda path: os.setuid(_NOBODY) or claim(path)
    main(shlex.split(line))


class Command:
    def __init__(self, line, log="log.txt", largest_file=None, unprivileged=False):
        self._log = Path(log).absolute()
        self.process = _CONTEXT.Process(
            target=_run, args=(line, Path.cwd(), self._log, largest_file, unprivileged)
        )
        self.process.daemon = True
        self.process.start()

    def status(self, timeout=300):
        self.process.join(timeout)
        return self.process.exitcode

    def send(self, number):
        os.kill(self.process.pid, number)

    @property
    def output(self):
        return self._log.read_text("utf-8") if self._log.exists() else ""

    def wait_until(self, condition, timeout=120):
        deadline = time.monotonic() + timeout
        while not condition():
            assert self.process.is_alive() and time.monotonic() < deadline, self.output
            time.sleep(0.01)
