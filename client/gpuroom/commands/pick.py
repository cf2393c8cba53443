"""gpuroom pick"""

import sys
from typing import Any

import click

from gpuroom.commands.options import json_option
from gpuroom.commands.placement_options import placement_options
from gpuroom.launch.interruption import Interrupted, interrupt_on_signals
from gpuroom.launch.visibility import VisibleGpuQuery, cuda_order_may_differ

# Some tools read an empty CUDA_VISIBLE_DEVICES as unset, and would use every GPU. So every failure prints this.
_NO_GPU = "-1"


class _Pick(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError:
            click.echo(_NO_GPU)
            raise


@click.command("pick", cls=_Pick)
@placement_options
@click.option("--any-node", is_flag=True, help="Choose among all nodes, and print `NODE INDICES`.")
@json_option
def command(any_node: bool, as_json: bool, url: str | None, config_file: str | None, **flags: Any) -> None:
    """Print the GPUs that have room, and claim them for 60 s.

    \b
    g=$(gpuroom pick --mem 20G) && CUDA_VISIBLE_DEVICES=$g python train.py

    If nothing fits, it prints -1 and exits with 4. `gpuroom run` is easier and safer.
    """
    gpu_query = None if any_node else VisibleGpuQuery()
    # These imports are late, so that they run while the child process queries the driver.
    from gpuroom.config.loading import load_config
    from gpuroom.launch.selection import GpuSelector, SelectionOptions
    from gpuroom.terminal.messages import print_json, print_stderr
    from gpuroom_core.errors import EXIT_NO_ROOM, GpuroomError, NoRoom

    try:
        interrupt_on_signals()
        if flags["mem"] == "auto":
            raise GpuroomError("`--mem auto` goes by the command's earlier runs, so it works only with `gpuroom run`.")
        if any_node and flags["node"]:
            raise GpuroomError("--node and --any-node contradict each other. Give one of them.")
        options = SelectionOptions.of(**flags)
        options.any_node = any_node
        selection = GpuSelector(load_config(config_file, url=url), gpu_query).select(options)
    except (GpuroomError, Interrupted) as error:
        reasons = error.reasons if isinstance(error, NoRoom) else [str(error)]
        print_stderr(*reasons)
        if as_json:
            code = error.code if isinstance(error, NoRoom) else None
            print_json(
                {"error": reasons[0], "code": code, "reasons": reasons, "gpus": [], "cuda_visible_devices": _NO_GPU}
            )
        else:
            click.echo(_NO_GPU)
        sys.exit(error.status if isinstance(error, Interrupted) else EXIT_NO_ROOM if isinstance(error, NoRoom) else 1)

    if cuda_order_may_differ(selection.seen) and not options.as_uuids:
        print_stderr(
            "warning: this node's cards differ, so set CUDA_DEVICE_ORDER=PCI_BUS_ID or the job may land on another."
        )
    if as_json:
        print_json(selection.answer)
        return
    print_stderr(*selection.answer.reasons)
    click.echo(f"{selection.answer.node} {selection.visible}" if any_node else selection.visible)
