"""Each module measures one subject, in a `run(bench)` that yields tables."""
