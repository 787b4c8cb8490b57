"""`python -m recourse_graph` is the `recourse-graph` command."""

from recourse_graph.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
