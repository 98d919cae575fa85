"""Run amlstack's Pulumi policy pack. .github/workflows/amlstack.yml shows how to install it."""

from infra.policy.pack import serve

serve()
