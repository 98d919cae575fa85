$schema: https://azuremlschemas.azureedge.net/latest/commandJob.schema.json
description: Reads a secret from the vault, and prints it.
code: src
command: python -u probe.py show_secret ${{inputs.marker}}
environment:
  build: {path: docker}
limits: {timeout: 900}
inputs: {marker: none}
