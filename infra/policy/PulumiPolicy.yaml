description: Cost and security limits for an amlstack platform
version: 1.0.0
runtime:
  name: python
  options:
    # The pack has its own, as pulumi-policy needs an older protobuf than the Azure SDKs take.
    virtualenv: .venv
