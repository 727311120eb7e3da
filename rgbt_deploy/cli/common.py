"""What the commands share: printing, and turning our errors into one message and exit status 2."""

import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from rgbt_deploy.cli.groups import make_app
from rgbt_deploy.errors import RGBTError
from rgbt_deploy.files import STANDARD_OUTPUT

if TYPE_CHECKING:
    from rich.console import Console


def console() -> "Console":
    """Prints file and class names as they are: no markup, no emoji codes, no wrapping of paths."""
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def printing_beside(json: Path | None) -> AbstractContextManager[Any]:
    """With `--json -`, standard output holds nothing else."""
    return redirect_stdout(sys.stderr if json == STANDARD_OUTPUT else sys.stdout)


def _repeat_options(arguments: Sequence[str], names: Sequence[str]) -> list[str]:
    """`--imgsz 480 640` as `--imgsz 480 --imgsz 640`, since Typer's options take a fixed number of values."""
    spread: list[str] = []
    option = None
    for argument in arguments:
        if argument.startswith("--"):
            option = name if (name := argument.partition("=")[0]) in names else None
        elif option and spread[-1] != option:
            spread.append(option)
        spread.append(argument)
    return spread


def _fail(message: object, status: int = 2) -> NoReturn:
    with suppress(OSError):
        print(f"error: {message}", file=sys.stderr)
    try:
        sys.stdout.flush()
    except OSError:  # or Python would try again as it exits, and report that too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


def run(command: Callable[..., Any], arguments: Sequence[str] | None = None, name: str | None = None) -> None:
    # Before cv2 is imported. Its warnings would come on top of our one message, and can quote a URL's password.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    # Before torch is imported. Threads that spin for one that has no core make it many times slower on a busy machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class name must not crash a terminal that cannot show it
        sys.stdout.reconfigure(errors="backslashreplace")
    app = make_app(command)
    lists = [p.opts[0] for p in typer.main.get_command(app).params if getattr(p, "multiple", False)]
    if threading.current_thread() is threading.main_thread():  # so that partial files are removed
        signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        try:
            app(_repeat_options(sys.argv[1:] if arguments is None else arguments, lists), prog_name=name)
        finally:
            sys.stdout.flush()
    except RGBTError as error:
        _fail(error)
    except OSError as error:
        _fail(f"{error.filename or 'Reading or writing failed'}: {error.strerror or error}.")
    except MemoryError:
        _fail("This machine ran out of memory. Close other programs, or use a smaller batch, imgsz or cache_gb.")
    except Exception as error:
        if os.environ.get("RGBT_TRACEBACK"):
            raise
        _fail(f"Unexpected {type(error).__name__}: {error}. To report it, run again with RGBT_TRACEBACK=1.", 1)
