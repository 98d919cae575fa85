"""The Azure ML back end, and the only importer of the Azure SDKs.

`backend`, `cloud` and `preflight` load none of them, so a dry run needs no login and no network.
"""
