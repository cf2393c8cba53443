"""The entry point of the `gpuroom` command."""

import gc


def main() -> None:
    # Imports create many objects and no garbage, so frequent garbage collection would only slow the start.
    gc.set_threshold(50_000)
    from gpuroom import cli

    cli.main()


if __name__ == "__main__":
    main()
