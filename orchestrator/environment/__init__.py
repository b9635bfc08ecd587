"""Modules, environment variables, secrets and child processes."""
