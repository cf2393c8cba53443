"""See how a `multiprocessing` worker ends. It catches its own exceptions, and a forked one does not run `atexit`."""

from __future__ import annotations

import sys

from gpuroom_probe.records import Guard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    ReportEnd = Callable[[BaseException | None], None]


def watch_workers(process_module: Any, report_end: ReportEnd) -> None:
    bootstrap = process_module.BaseProcess._bootstrap

    def _bootstrap(worker: Any, *arguments: object, **options: object) -> object:
        with Guard("attaching to a worker"):
            if sys.version_info < (3, 11):
                _watch_cleanup(report_end)
            else:
                _watch_run(worker, report_end)
        return bootstrap(worker, *arguments, **options)

    process_module.BaseProcess._bootstrap = _bootstrap


def _watch_run(worker: Any, report_end: ReportEnd) -> None:
    attributes = object.__getattribute__(worker, "__dict__")
    own_run = {"run": attributes["run"]} if "run" in attributes else {}

    def run_and_report() -> None:
        # The job may pickle its worker, which it could not do with this function in it.
        del attributes["run"]
        attributes.update(own_run)
        try:
            worker.run()
        except BaseException as error:
            # Take this function out of the traceback, so that the job prints what it would print without it.
            traceback = sys.exc_info()[2]
            report_end(BaseException.with_traceback(error, traceback and traceback.tb_next))
            raise
        report_end(None)

    attributes["run"] = run_and_report


def _watch_cleanup(report_end: ReportEnd) -> None:
    """Before Python 3.11 a function cannot leave a traceback, but a worker cleans up while its error is passing."""
    util: Any = __import__("multiprocessing.util").util
    clean_up = util._exit_function

    def report_and_clean_up() -> None:
        util._exit_function, error = clean_up, sys.exc_info()[1]
        report_end(None if error is parents_error else error)
        clean_up()

    # A worker that is forked inside an `except` block still sees that block's error.
    parents_error, util._exit_function = sys.exc_info()[1], report_and_clean_up
