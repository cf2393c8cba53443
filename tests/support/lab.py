"""An isolated machine for a test: a stand-in driver, an empty home folder, and real gpuroom processes."""

import contextlib
import copy
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from support.fakenvml import FakeDriver
from support.http import request
from support.programs import eventually, free_port

GPUROOM = str(Path(sys.executable).with_name("gpuroom"))
TOKENS = {role: f"test-{role}-token" for role in ("agent", "user", "admin")}
_REMOVED_ENV_PREFIXES = ("GPUROOM_", "CUDA_", "SLURM_", "KUBERNETES_", "XDG_")


class Server:
    def __init__(self, lab, arguments, port, env):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self._lab, self._arguments, self._env = lab, arguments, env
        self.start()

    def start(self):
        self.process = self._lab.start(*self._arguments, "--port", self.port, env=self._env)
        eventually(self._is_up, 90)

    def _is_up(self):
        assert self.process.poll() is None, self.log()
        return request("GET", f"{self.url}/healthz").status == 200

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.process.wait(30)

    def log(self):
        return self.process.log.read_text()

    def call(self, method, route, body=None, token=None, headers=None):
        return request(method, self.url + (route if route[0] == "/" else f"/api/v1/{route}"), body, token, headers)

    def get(self, route):
        answer = self.call("GET", route)
        if answer.status != 200:
            raise LookupError(answer.text)
        return answer.text if route[0] == "/" else answer.json

    def gpus(self, count=None):
        """If `count` is given, wait until there are that many GPUs."""
        if count is None:
            return self.get("gpus")["gpus"]
        return eventually(lambda: len(gpus := self.gpus()) == count and gpus)

    def wait_for(self, field, values):
        """The GPUs, once each has its value in this field."""
        return eventually(lambda: (gpus := self.gpus()) and [gpu[field] for gpu in gpus] == values and gpus)


class Lab:
    def __init__(self, folder, library_folder):
        # A shell starts a background command with SIGINT ignored, and the lab's processes would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self.folder, self._library_folder, self._processes = folder, library_folder, []
        self.driver, self._gpuroom = self.new_driver("driver"), [GPUROOM]
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(_REMOVED_ENV_PREFIXES)}
        self.env |= self.driver.env | {
            "HOME": str(folder),
            "TEST_LAB": str(folder),
            "GPUROOM_DATA": str(folder / "data"),
            "GPUROOM_CLAIMS_DIR": str(folder / "claims"),
            "GPUROOM_SLURM_DIR": str(folder / "slurm-notes"),
            "GPUROOM_URL": f"http://127.0.0.1:{free_port()}",  # nothing listens, until a server is started
        }

    def installed_in(self, python):
        """The same machine, with the gpuroom that is installed for this other Python."""
        other = copy.copy(self)
        other._gpuroom = [str(python), "-m", "gpuroom"]
        return other

    def new_driver(self, name):
        return FakeDriver(self.folder / name, self._library_folder)

    def server(self, *arguments, env=None):
        """`arguments` start with `up`, `serve` or `demo`. Later commands go to this server."""
        tokens = {f"GPUROOM_{role.upper()}_TOKEN": token for role, token in TOKENS.items()}
        server = Server(self, arguments, free_port(), tokens | (env or {}))
        self.env["GPUROOM_URL"] = server.url
        return server

    def agent(self, node, *arguments, driver=None, env=None):
        own = {"GPUROOM_AGENT_TOKEN": TOKENS["agent"]} | (driver.env if driver else {}) | (env or {})
        return self.start("agent", "--node", node, *arguments, env=own)

    def start(self, *arguments, env=None, **options):
        return self.spawn(*self._gpuroom, *arguments, env=env, **options)

    def spawn(self, *command, env=None, **options):
        """Its output goes to the file `.log`. It and its children end with the test."""
        log = self.folder / f"process-{len(self._processes)}.log"
        with log.open("wb") as file:
            options = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file, "cwd": self.folder} | options
            process = subprocess.Popen([*map(str, command)], env=self._env(env), start_new_session=True, **options)
        process.log = log
        self._processes.append(process)
        return process

    def job(self, *arguments, env=None):
        """A real process for the driver to list."""
        return self.spawn(sys.executable, "-S", "-c", "import time; time.sleep(600)", *arguments, env=env)

    def run(self, *arguments, env=None, **options):
        command = [*self._gpuroom, *map(str, arguments)]
        options = {"cwd": self.folder, "timeout": 90, "text": True, "input": ""} | options
        result = subprocess.run(command, env=self._env(env), capture_output=True, **options)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def _env(self, more):
        return {name: value for name, value in (self.env | (more or {})).items() if value is not None}

    def close(self):
        for process in self._processes:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        # A queue and its jobs have sessions of their own. This variable marks the processes of this lab.
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_own = process.pid != os.getpid() and process.environ().get("TEST_LAB") == str(self.folder)
                if is_own:
                    process.kill()
        # Frees any sampler that still hangs in the driver.
        for state in self.folder.glob("*/state"):
            state.unlink()
