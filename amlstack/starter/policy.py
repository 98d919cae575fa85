"""amlstack's policy pack. The workflow shows how its environment is made."""

from infra.policy.pack import serve

serve()
