"""A stand-in for the Azure CLI: it hands out unsigned tokens, unless it is logged out."""

import base64
import json
import os
import sys
import time
from pathlib import Path

SUBSCRIPTION = TENANT = "00000000-0000-0000-0000-000000000000"

if os.environ.get("STAND_IN_AZ_LOG"):
    with Path(os.environ["STAND_IN_AZ_LOG"]).open("a") as log:
        print(*sys.argv[1:], file=log)
if os.environ.get("STAND_IN_LOGGED_OUT"):
    sys.exit("ERROR: Please run 'az login' to setup account.")
if os.environ.get("STAND_IN_OFFLINE"):
    sys.exit("ERROR: Network is unreachable")
if sys.argv[1:3] == ["account", "show"]:
    print(SUBSCRIPTION)
    sys.exit()
assert sys.argv[1:3] == ["account", "get-access-token"]
now = time.time()
claims = {
    "aud": sys.argv[sys.argv.index("--resource") + 1],
    "iss": f"https://sts.windows.net/{TENANT}/",
    "tid": TENANT,
    "iat": int(now) - 60,
    "nbf": int(now) - 60,
    "exp": int(now) + 3600,
    "issued": now,
}
parts = [json.dumps(part).encode() for part in ({"alg": "none", "typ": "JWT"}, claims)]
token = ".".join(
    base64.urlsafe_b64encode(part).decode().rstrip("=") for part in [*parts, b"unsigned"]
)
print(json.dumps({"accessToken": token, "expires_on": claims["exp"], "tokenType": "Bearer"}))
