"""The connection to Azure: login, requests, replies and storage."""
