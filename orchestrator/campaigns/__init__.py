"""From specs to submitted jobs: a run, a sweep, an audit, a schedule."""
