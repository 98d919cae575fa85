"""Pulumi runs this folder as a program, in the pack's own environment."""

import sys
from pathlib import Path

# The rules share the project's catalogue, which isn't installed in that environment.
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from infra.policy.pack import serve

serve()
