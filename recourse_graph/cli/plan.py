"""`recourse-graph plan`: from two tables to an action list and a report."""

from argparse import Namespace

from recourse_graph.cli.models import default_model, load_model, own_model
from recourse_graph.cli.names import find_column, find_columns, renamed
from recourse_graph.cli.outputs import check_output, write_actions
from recourse_graph.cli.tables import Training, read_people, read_training
from recourse_graph.graph.stays import read_stays
from recourse_graph.messages import whole_number
from recourse_graph.methods import read_method
from recourse_graph.planner import RecoursePlanner
from recourse_graph.planning.options import MOST_PLANS
from recourse_graph.results.cohort import Cohort
from recourse_graph.results.wording import counted
from recourse_graph.rules.constraints import Constraints
from recourse_graph.rules.learning import ENOUGH_STAYS, can_learn
from recourse_graph.table.inference import infer_schema
from recourse_graph.table.sources import open_table

SAY_WHAT_MAY_CHANGE = "Say what may change with --immutable, --mutable, --rules or --all-mutable"
LARGEST_SEED = 2**32 - 1


def run(args: Namespace) -> None:
    _check_flags(args)
    model = load_model(args.model) if args.model else None
    features = getattr(model, "feature_names_in_", None)
    training = read_training(args, None if features is None else list(map(str, features)))
    _check_features(training)
    rules = _read_rules(args, training)
    people = read_people(args, training)

    model, target, notes = own_model(args, model) if args.model else default_model(args, training)
    print(*notes, sep="\n", flush=True)
    planner = RecoursePlanner(
        model,
        target,
        threshold=args.threshold,
        constraints=rules,
        categorical=training.categorical,
        ordered=training.ordered,
        learn_rules=not args.all_mutable,
        n_jobs=args.jobs,
        random_state=args.seed,
    ).fit(training.X, training.stays, training.times)
    learned = [f"Learned from the stays: {rule}" for rule in planner.learned_rules]
    cohort = planner.plan_many(people.X, args.plans, args.method, stays=people.stays)

    if args.out:
        write_actions(cohort, args.out)
    if args.report:
        cohort.to_html(args.report, notes=[*notes, *learned], by=people.by)
    for line in learned:
        print(line)
    _print_results(cohort, args)
    if people.by is not None:
        print(f"\n{cohort.summary(people.by)}")
    for kind, path in (("actions", args.out), ("report", args.report)):
        if path:
            print(f"Wrote the {kind} to {path}.")


def _check_flags(args: Namespace) -> None:
    """Everything that can be refused without reading a table."""
    if not (_states_rules(args) or args.group):
        raise ValueError(f"{SAY_WHAT_MAY_CHANGE}, or name the stays to learn it from with --group.")
    if args.all_mutable and (args.immutable or args.mutable):
        raise ValueError("--all-mutable contradicts --immutable and --mutable; give one of them.")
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


def _states_rules(args: Namespace) -> bool:
    return bool(args.immutable or args.mutable or args.rules or args.all_mutable)


def _check_features(training: Training) -> None:
    """Refuse dates and ids before a model is trained on them, and name the flags that help."""
    source = open_table(training.X, "--train")
    try:
        infer_schema(source, list(training.X), training.categorical, training.ordered, {})
    except ValueError as error:
        cause, in_api_terms, _ = str(error).partition(" Leave it out of X")
        advice = " Name it with --ignore, --id, --group, --time or --categorical."
        raise ValueError(cause + advice * bool(in_api_terms)) from error


def _read_rules(args: Namespace, training: Training) -> Constraints:
    """The rules file and the flags together, in the table's own spelling."""
    stays = read_stays(training.stays, None, len(training.X))
    if not _states_rules(args) and not (stays and can_learn(stays)):
        raise ValueError(
            f"{SAY_WHAT_MAY_CHANGE}: learning it from --group needs at least {ENOUGH_STAYS} stays "
            "of several rows."
        )
    features, owner = list(training.X), "the features"
    from_file = Constraints.from_toml(args.rules) if args.rules else Constraints()
    data = renamed(from_file, lambda name: find_column(name, features, args.rules.name, owner))
    for kind in ("immutable", "mutable", "increase_only", "decrease_only"):
        if typed := getattr(args, kind):
            flag = f"--{kind.replace('_', '-')}"
            if not (names := find_columns(typed, features, flag, owner)):
                raise ValueError(f"{flag}: expected the name of a column.")
            data[kind] = [*data.get(kind, ()), *names]
    return Constraints.from_dict(data)


def _print_results(cohort: Cohort, args: Namespace) -> None:
    if not (args.out or args.report):
        print("", *cohort, sep="\n\n")
        return
    print(f"\n{cohort}")
    if invalid := [result for result in cohort if result.status == "invalid"]:
        first = invalid[0]
        print(f"{counted(len(invalid), 'invalid row')}, first {first.label}: {first.reason}")
