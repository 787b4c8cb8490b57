"""The `recourse-graph` command."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from recourse_graph.cli.arguments import PROGRAM, build_parser

__all__ = ["main"]

MISTAKE, BROKEN_PIPE, INTERRUPTED = 2, 141, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A user's mistake is one line on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack a column name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = build_parser().parse_args(argv)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            import_module(f"{__name__}.{args.command}").run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except (ValueError, TypeError, OSError, ImportError) as error:
        print(f"{PROGRAM}: error: {_one_line(error)}", file=sys.stderr)
        return MISTAKE
    except KeyboardInterrupt:
        print(f"{PROGRAM}: interrupted.", file=sys.stderr)
        return INTERRUPTED
    return 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"{PROGRAM}: warning: {message}", file=sys.stderr)


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return " ".join(str(error).split())
