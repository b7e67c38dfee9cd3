"""`callgate dev` as a user starts it."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from tests.support.people import People, Person
from tests.support.rig import eventually


class Dev(People):
    def __init__(self, folder, fields=None, *, options=(), command=(sys.executable, "-m", "callgate_cli"), env=None):
        self._log = folder / "dev.log"
        self._command = [*command, "dev", "--port", "0", *options]
        self._options = {"cwd": folder, "env": os.environ | (env or {}), "start_new_session": True}
        if fields is not None:
            (folder / "callgate.json").write_text(json.dumps(fields))
            self._command += ["--config", "callgate.json"]

    def __enter__(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=subprocess.STDOUT, **self._options)
        try:
            eventually(lambda: "AWS is emulated" in self.output or self.process.poll() is not None)
            assert self.process.poll() is None, self.output
        except BaseException:
            self.__exit__()
            raise
        self.url, self.aws_url = re.search(r"ready at (\S+)\nAWS is emulated at (\S+)\.", self.output).groups()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def person(self, name):
        return Person(name, base_url=self.url, verify=False)

    @property
    def output(self):
        return self._log.read_text()

    @property
    def log_lines(self):
        return [json.loads(line) for line in self.output.splitlines() if line.startswith("{")]

    @property
    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)
