"""Node probes, the canary, and the rules that turn facts and logs into findings."""
