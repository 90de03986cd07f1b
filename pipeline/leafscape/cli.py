"""The command line: arguments in, exit status out. It imports little, so that help is quick."""

import argparse
import atexit
import gc
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from leafscape.errors import InputError, RunError
from leafscape.folders import shipped
from leafscape.version import __version__

_RESUME = "Finished work is kept; run the same command to resume."


def build_parser() -> argparse.ArgumentParser:
    """Every command and its options."""
    jobs = ", ".join(name for name in shipped("jobs") if not name.startswith("demo"))
    parser = argparse.ArgumentParser(
        prog="leafscape",
        description="Maps of leaf trait distributions, traits from leaf spectra, and leaf shapes.",
        epilog=f"Built-in jobs: {jobs}. Exit status: 0 done, 1 the run failed and can be resumed, "
        f"2 the job or an input is wrong.",
    )
    parser.add_argument("--version", action="version", version=f"leafscape {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    run = command("run", "run or resume a job")
    check = command("check", "check a job and its inputs, and print what it needs")
    status = command("status", "show what is done, running, failed or missing")
    init = command("init", "write a commented copy of a built-in job or cluster profile to edit")
    fetch = command("fetch", "download the public inputs ahead of time")
    demo = command("demo", "run every domain on small simulated data, offline")
    demo.set_defaults(job="demo")
    for each in (run, check):
        each.add_argument("job", metavar="JOB", help=f"a YAML file, or one of {jobs}")
    for each in (run, check, demo):
        each.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="set a parameter, or STEP.SETTING; write a list as a,b,c",
        )
        each.add_argument(
            "--cluster",
            default="local",
            metavar="C",
            help="a profile's name, a YAML file or a scheduler's address (default: local)",
        )
        each.add_argument("--output", metavar="URL", help="a folder or URL (default: results/JOB)")
    for each in (run, demo):
        each.add_argument(
            "--redo",
            action="append",
            default=[],
            metavar="STEP",
            help="run this step and those that read it again, even if nothing has changed",
        )
    status.add_argument("url", metavar="URL", help="a job's output")
    init.add_argument("job", metavar="JOB", help=f"one of {jobs}")
    init.add_argument("--output", metavar="FILE", help="where to write it (default: JOB.yaml)")
    fetch.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="files or folders (default: all but the examples of leaves and instruments)",
    )
    fetch.add_argument("--list", action="store_true", help="list the public files instead")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = build_parser().parse_args(arguments)
    if arguments is None:
        # Collecting garbage while the libraries load, and at exit, is a sixth of a small job.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")  # tasks have one each
    from leafscape import commands
    from leafscape.io.files import is_store_error, redact

    class Redacting(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return redact(super().format(record))

    handler = logging.StreamHandler()
    handler.setFormatter(Redacting("%(asctime)s %(message)s", "%H:%M:%S"))
    log = logging.getLogger("leafscape")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    # A batch system's SIGTERM unwinds as Ctrl-C does, so that the cluster is shut down.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return commands.COMMANDS[options.command](options)
    except InputError as error:
        status, message = 2, f"error: {error}"
    except RunError as error:
        status, message = 1, f"failed: {error}"
    except KeyboardInterrupt:
        status, message = 1, f"interrupted. {_RESUME}"
    except Exception as error:
        # A full disk or a lost connection needs no traceback; a fault in leafscape does.
        plain = is_store_error(error) and not os.environ.get("LEAFSCAPE_TRACEBACK")
        trace = "" if plain else traceback.format_exc()
        status, message = 1, f"{trace}failed: {type(error).__name__}: {error}\n{_RESUME}"
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    print(redact(message), file=sys.stderr)
    return status
