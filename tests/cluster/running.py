import re
import subprocess
import threading
import time
from contextlib import suppress

import psutil

from pipeline.cluster.ray_start import kill as kill
from tests.helpers import PROJECT

PATIENCE = 900


def eventually(condition, seconds=PATIENCE, explain=lambda: ""):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.2)
    return result


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def family(process):
    return [process, *process.children(recursive=True)]


def train_workers(ancestor):
    found = []
    for process in family(ancestor):
        with suppress(psutil.Error):
            if re.search("RayTrainWorker|train_alone", " ".join(process.cmdline())) and alive(process):
                found.append(process)
    return found


class Running:
    """A command in the background, whose output can be waited for."""

    def __init__(self, command, env):
        self.process = psutil.Popen(
            list(map(str, command)),
            cwd=PROJECT,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.output = ""
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.output += line

    def until(self, condition):
        """Wait for something that must happen while the command still runs."""

        def met():
            ended = not self.reader.is_alive()
            result = condition()
            assert result or not ended, self.output
            return result

        return eventually(met, explain=lambda: self.output)

    def says(self, pattern, times=1):
        return self.until(lambda: re.findall(pattern, self.output)[times - 1 :])[0]

    def ends(self, code=0):
        assert self.process.wait(PATIENCE) == code, self.output
        self.reader.join(10)
        assert "Traceback" not in self.output, self.output
        return self.output

    def fails_with(self, pattern):
        assert re.match(f"error: .*{pattern}", self.ends(1).splitlines()[-1]), self.output
