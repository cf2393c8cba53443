"""The flags that `pick` and `run` share."""

import click

from gpuroom.commands.options import DURATION, NAME, Parsed, config_option, stacked, url_option
from gpuroom_core.units import parse_size


def _checked_mem(text: str) -> str:
    if text.lower() == "auto":
        return "auto"
    parse_size(text)
    return text


placement_options = stacked(
    click.option("-n", "--count", type=click.IntRange(1, 256), default=1, metavar="N", help="How many GPUs."),
    click.option(
        "--mem",
        type=Parsed("size", _checked_mem),
        help="Per GPU, as nvidia-smi would show it: 20G, 512M or 50%. [default: all the room of the best GPU]",
    ),
    click.option("--model", type=NAME, help="Only GPUs with this in their name, such as A100."),
    click.option("--node", type=NAME, help="The node to choose GPUs on. [default: the one you are on]"),
    click.option("--pack", is_flag=True, help="Choose the GPU with the least room that fits, to keep others empty."),
    click.option("--exclusive", is_flag=True, help="Claim whole GPUs that have no other job, and do not share them."),
    click.option("--uuid", "as_uuids", is_flag=True, help="Name GPUs by UUID, not by index."),
    click.option(
        "--wait", type=DURATION, is_flag=False, flag_value="10y", help="Wait for room; at most for DURATION, if given."
    ),
    click.option("--no-claim", is_flag=True, help="Do not claim the room for the job."),
    url_option,
    config_option,
)
