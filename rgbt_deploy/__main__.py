"""python -m rgbt_deploy COMMAND: the same commands as the rgbt-* scripts."""

import sys
from importlib import import_module

from rgbt_deploy.cli.common import run
from rgbt_deploy.version import __version__

COMMANDS = ("export", "predict", "bench", "label", "train", "val", "register", "demo", "doctor", "info")


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    usage = f"Usage: python -m rgbt_deploy COMMAND [--help]\nCommands: {', '.join(COMMANDS)}"
    if name in COMMANDS:
        run(import_module(f"rgbt_deploy.cli.{name}").command, arguments, f"python -m rgbt_deploy {name}")
    elif name in ("--help", "-h", "--version"):
        print(__version__ if name == "--version" else usage)
    else:
        print(f"error: There is no command {name!r}.\n{usage}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
