"""Job specs and site configs: their models, and reading them from YAML."""
