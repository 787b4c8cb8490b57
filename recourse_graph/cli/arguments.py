"""The commands, their flags and their help."""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path
from typing import Any, NoReturn

from recourse_graph.version import __version__

PROGRAM = "recourse-graph"
PLAN_DESCRIPTION = """\
Train a model on one table, and plan ordered actions for the people in another.
Tables are CSV, TSV, Parquet or xlsx. Column names match in any letter case.
Plans move a model's score and are not medical advice."""
PLAN_EXAMPLE = f"""\
example:
  {PROGRAM} plan --train train.csv --people people.csv --label ok \\
      --target 1 --immutable age sex --out actions.csv --report report.html"""
COLUMNS: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
ORDERS: dict[str, Any] = COLUMNS | {"metavar": "COLUMN=LEVELS"}
PAIRS: dict[str, Any] = COLUMNS | {"metavar": "COLUMN=VALUE"}
COLUMN: dict[str, Any] = {"metavar": "COLUMN"}
FILE: dict[str, Any] = {"type": lambda text: Path(text).expanduser(), "metavar": "FILE"}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see '{self.prog} --help'.")


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog=PROGRAM,
        description="A few feasible actions, in the right order: recourse for ICU studies.",
    )
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    about = "Train a model on a simulated ICU cohort and print plans for held-out patients."
    demo = commands.add_parser("demo", help="plan for simulated ICU patients", description=about)
    demo.add_argument(
        "--out",
        **FILE,
        default="demo_actions.csv",
        help="the action list, .csv or .json (default: %(default)s)",
    )

    plan = commands.add_parser(
        "plan",
        help="plan for the people in your own table",
        usage="%(prog)s --train FILE --people FILE --label COLUMN --target VALUE [options]",
        description=PLAN_DESCRIPTION,
        epilog=PLAN_EXAMPLE,
        formatter_class=RawDescriptionHelpFormatter,
    )
    for add_flags in (_goal, _rules, _columns, _search, _output, _reading):
        add_flags(plan)
    return parser


def _goal(plan: ArgumentParser) -> None:
    add = plan.add_argument_group("data and goal").add_argument
    add("--train", **FILE, required=True, help="past patients: features and the label")
    add("--people", **FILE, required=True, help="the people to plan for, one in each row")
    add("--label", **COLUMN, help="the outcome column of --train; optional with --model")
    add(
        "--target",
        metavar="VALUE",
        required=True,
        help="the wanted value of the label; for a regressor, LOW:HIGH (one may be left out)",
    )
    add("--threshold", type=float, metavar="P", help="the probability to reach (default: 0.5)")
    add(
        "--model",
        **FILE,
        help="your own fitted model, saved with joblib, instead of the default gradient-boosted "
        "trees. Loading a joblib file runs its code: use only a file that you trust",
    )


def _rules(plan: ArgumentParser) -> None:
    needed = "Give at least one of --immutable, --mutable, --icu, --rules, --group, --all-mutable."
    add = plan.add_argument_group("what may change", needed).add_argument
    add("--immutable", **COLUMNS, help="columns that never change")
    add("--mutable", **COLUMNS, help="the only columns that may change")
    add("--icu", action="store_true", help="start from rules for adult ICU variables")
    add("--icu-names", **PAIRS, help="what other columns hold, as in Puls=heart_rate")
    add("--icu-units", **PAIRS, help="units that the values leave open, as in Hb=g/dL")
    add("--rules", **FILE, help="a TOML file of rules, to which the other flags add")
    add("--group", **COLUMN, help="each row's stay or patient; rules are learned from the stays")
    add(
        "--all-mutable",
        action="store_true",
        help="let every column change, within its learned range",
    )
    add("--increase-only", **COLUMNS, help="columns that may only rise")
    add("--decrease-only", **COLUMNS, help="columns that may only fall")
    add("--toward", **PAIRS, help="left alone inside, else moved only nearer, as in K=3.5:5")
    add("--must-end", **PAIRS, help="holds at the end, and is put right first, as in MAP=65:")
    add("--min-change", **PAIRS, help="the smallest change, as in Glucose=20")
    add(
        "--no-learned-rules",
        action="store_true",
        help="learn no ranges or other rules: the shortest plans, which can advise harm",
    )


def _columns(plan: ArgumentParser) -> None:
    features = "Every column of --train is a feature but the label, id, group, time and ignored."
    add = plan.add_argument_group("columns", features).add_argument
    add("--id", **COLUMN, help="names each of --people (default: their row, counted from 1)")
    add("--time", **COLUMN, help="each row's moment in its --group: a number, or a date and time")
    add("--ignore", **COLUMNS, help="columns to leave out, such as other outcomes")
    add("--categorical", **COLUMNS, help="columns of numbers that are codes")
    add(
        "--ordered",
        **ORDERS,
        help="a category's levels from lowest to highest, as in pain=none,mild,severe",
    )


def _search(plan: ArgumentParser) -> None:
    add = plan.add_argument_group("search").add_argument
    add(
        "--method",
        default="graph",
        metavar="NAME",
        help="graph (default), local_face, growing_spheres or dice",
    )
    add("--plans", type=int, default=1, metavar="N", help="most plans per person (default: 1)")
    add("--seed", type=int, default=0, metavar="N", help="for the model and search (default: 0)")
    add("--jobs", type=int, metavar="N", help="worker processes; -1 for one on each core")


def _output(plan: ArgumentParser) -> None:
    add = plan.add_argument_group("output").add_argument
    add("--out", **FILE, help="the action list, .csv or .json (default: print every plan)")
    add("--report", **FILE, help="a self-contained .html report")
    add("--by", **COLUMN, help="compare access to a plan across this column of --people")


def _reading(plan: ArgumentParser) -> None:
    detected = "These are detected; give them if a message asks. They apply to both tables."
    add = plan.add_argument_group("reading files", detected).add_argument
    add(
        "--delimiter",
        type=lambda text: "\t" if text in ("tab", r"\t") else text,
        metavar="MARK",
        help="the mark between cells, such as ';' or tab",
    )
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, '.' or ','")
    add("--encoding", metavar="NAME", help="needed unless Unicode or Windows-1252, as in cp1250")
    add("--text-columns", **COLUMNS, help="columns to read as text, whatever they hold")
