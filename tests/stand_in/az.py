"""A stand-in for the Azure CLI, which hands out unsigned tokens.

STAND_IN_AZ_ACCOUNT is the kind of login: "user", "Cloud Shell" or "managed identity".
STAND_IN_AZ_TENANT is the tenant of its current subscription, and STAND_IN_AZ_ERROR makes it fail.
"""

import base64
import json
import os
import sys
import time
from pathlib import Path

SUBSCRIPTION = TENANT = "00000000-0000-0000-0000-000000000000"
NAME = "Research and Development"  # the subscription's
OFFLINE = (
    "HTTPSConnectionPool(host='login.microsoftonline.com', port=443): Max retries exceeded with "
    "url: /organizations/oauth2/v2.0/token (Caused by NewConnectionError('Failed to establish a "
    "new connection: [Errno 101] Network is unreachable'))"
)


def option(name):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else None


if os.environ.get("STAND_IN_AZ_LOG"):
    with Path(os.environ["STAND_IN_AZ_LOG"]).open("a") as log:
        print(*sys.argv[1:], file=log)
if os.environ.get("STAND_IN_LOGGED_OUT"):
    sys.exit("ERROR: Please run 'az login' to setup account.")
if os.environ.get("STAND_IN_OFFLINE"):
    sys.exit(f"ERROR: {OFFLINE}")
if os.environ.get("STAND_IN_AZ_ERROR"):
    sys.exit(f"ERROR: {os.environ['STAND_IN_AZ_ERROR']}")
if sys.argv[1:3] == ["account", "show"]:
    if option("--subscription") not in (None, SUBSCRIPTION, NAME):
        sys.exit(f"ERROR: Subscription '{option('--subscription')}' not found.")
    shown = {"id": SUBSCRIPTION, "name": NAME, "tenantId": TENANT}
    print(shown[option("--query")] if option("--query") else json.dumps(shown))
    sys.exit()
assert sys.argv[1:3] == ["account", "get-access-token"]
account = os.environ.get("STAND_IN_AZ_ACCOUNT", "user")
# As in azure-cli's Profile.get_raw_token, even the account's own tenant is refused.
if option("--tenant") and account != "user":
    sys.exit(f"ERROR: Tenant shouldn't be specified for {account} account")
tenant = option("--tenant") or os.environ.get("STAND_IN_AZ_TENANT", TENANT)
now = time.time()
claims = {
    "aud": option("--resource"),
    "iss": f"https://sts.windows.net/{tenant}/",
    "tid": tenant,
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
