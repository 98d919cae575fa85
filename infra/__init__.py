"""The platform as Pulumi components. `config`, `outputs` and `catalogue` don't load Pulumi."""
