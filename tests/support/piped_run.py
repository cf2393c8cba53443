"""A `gpuroom run` whose job takes its orders on stdin and answers on stdout."""

import subprocess


class PipedRun:
    def __init__(self, lab, flags, command, env=None):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.wrapper = lab.start("run", *flags, "--", *command, env=env, **pipes)

    def read(self):
        return self.wrapper.stdout.readline().strip()

    def tell(self, line):
        print(line, file=self.wrapper.stdin, flush=True)

    def said(self):
        """What `run` and the job have written to stderr."""
        return self.wrapper.log.read_text()

    def wait(self):
        """The exit status, and the output that has not been read."""
        return self.wrapper.wait(60), self.wrapper.stdout.read()
