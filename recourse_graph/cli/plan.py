"""`recourse-graph plan`: from two tables to an action list and a report."""

from argparse import Namespace

from recourse_graph.cli.models import default_model, load_model, own_model
from recourse_graph.cli.outputs import check_output, saving
from recourse_graph.cli.rules import check_rule_flags, read_rules
from recourse_graph.cli.tables import Training, read_people, read_training
from recourse_graph.icu.recognition import CAVEAT
from recourse_graph.messages import whole_number
from recourse_graph.methods import read_method
from recourse_graph.planner import RecoursePlanner
from recourse_graph.planning.options import MOST_PLANS
from recourse_graph.results.cohort import Cohort
from recourse_graph.results.wording import counted
from recourse_graph.table.inference import infer_schema
from recourse_graph.table.sources import open_table

LARGEST_SEED = 2**32 - 1


def run(args: Namespace) -> None:
    _check_flags(args)
    model = load_model(args.model) if args.model else None
    training = read_training(args, model)
    _check_features(training)
    rules, recognised = read_rules(args, training)
    people = read_people(args, training)

    model, target, notes = own_model(args, model) if args.model else default_model(args, training)
    print(*notes, *recognised, sep="\n", flush=True)
    planner = RecoursePlanner(
        model,
        target,
        threshold=args.threshold,
        constraints=rules,
        categorical=training.categorical,
        ordered=training.ordered,
        learn_rules=not args.no_learned_rules,
        n_jobs=args.jobs,
        random_state=args.seed,
    ).fit(training.X, groups=training.stays, times=training.times)
    found = planner.learned_rules
    learned = [*map(str, (*found.derived, *found.levels))]
    learned += [f"{'Learned from the stays: ' * bool(rule.stays)}{rule}" for rule in found]
    cohort = planner.plan_many(people.X, args.plans, args.method, stays=people.stays)

    caveats = [f"The rules start from those for ICU variables. {CAVEAT}"] * args.icu
    with saving(cohort, args.out, args.report, notes=[*notes, *caveats, *learned], by=people.by):
        for line in (*learned, *found.companions, *found.ranges):
            print(line)
        _print_results(cohort, args)
        if people.by is not None:
            print(f"\n{cohort.summary(people.by)}")


def _check_flags(args: Namespace) -> None:
    """Everything that can be refused without reading a table."""
    check_rule_flags(args)
    if not (args.label or args.model):
        raise ValueError("Give --label to train a model, or your own model with --model.")
    if args.time and not args.group:
        raise ValueError("--time needs --group, to say which rows belong to one stay.")
    if args.threshold is not None and not 0 <= args.threshold <= 1:
        raise ValueError(f"--threshold: expected a number from 0 to 1, got {args.threshold:g}.")
    if args.jobs == 0:
        raise ValueError("--jobs: expected at least 1, or -1 for one on each core; got 0.")
    whole_number(args.plans, "--plans", 1, MOST_PLANS)
    whole_number(args.seed, "--seed", 0, LARGEST_SEED)
    read_method(args.method)
    inputs = {f"--{name}": getattr(args, name) for name in ("train", "people", "rules", "model")}
    for flag, path in (("--out", args.out), ("--report", args.report)):
        if path:
            check_output(flag, path, inputs)


def _check_features(training: Training) -> None:
    """Refuse dates and ids before a model is trained on them, and name the flags that help."""
    source = open_table(training.X, "--train")
    try:
        infer_schema(source, list(training.X), training.categorical, training.ordered, {})
    except ValueError as error:
        cause, in_api_terms, _ = str(error).partition(" Leave it out of X")
        advice = " Name it with --ignore, --id, --group, --time or --categorical."
        cause = cause.replace("categorical=", "--categorical")
        raise ValueError(cause + advice * bool(in_api_terms)) from error


def _print_results(cohort: Cohort, args: Namespace) -> None:
    if not (args.out or args.report):
        print("", *cohort, sep="\n\n")
        return
    print(f"\n{cohort}")
    if invalid := [result for result in cohort if result.status == "invalid"]:
        first = invalid[0]
        print(f"{counted(len(invalid), 'invalid row')}, first {first.label}: {first.reason}")
