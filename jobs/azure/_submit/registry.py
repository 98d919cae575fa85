"""Push an image that is built on this machine to the stack's registry, and pin it."""

import requests

from jobs.azure._service import sdk
from jobs.azure._service.workspace import Workspace
from jobs.azure._submit.uploads import PUSHED_ENVIRONMENT
from jobs.findings import refusal
from jobs.image.building import build_once
from jobs.image.engine import BUILDERS, Engine, Login
from jobs.plan.plan import Plan
from jobs.plan.references import Reference
from jobs.progress import Progress

_TOKEN_USER = (
    "00000000-0000-0000-0000-000000000000"  # how the registry knows a token from a password
)


def push_image(workspace: Workspace, plan: Plan, progress: Progress) -> str:
    """The image by its digest. Every job with this build context uses it from then on."""
    version, server = plan.versions.environment, workspace.outputs.registry_login_server
    if pushed := workspace.environment(Reference(PUSHED_ENVIRONMENT, version)):
        progress.say("This version is already pushed.")
        return str(pushed["image"])
    engine = Engine.find(BUILDERS)
    _log_in(workspace, server)  # to fail before a long build, which the token might not outlast
    tag = build_once(plan, engine, progress)
    digest = engine.push(tag, f"{server}/amlstack:{version}", _log_in(workspace, server), progress)
    image = f"{server}/amlstack@{digest}"
    sdk.create_environment(
        workspace, {"name": PUSHED_ENVIRONMENT, "version": version, "image": image}
    )
    return image


def _log_in(workspace: Workspace, server: str) -> Login:
    token = workspace.session.log_in()
    form = {"grant_type": "access_token", "service": server, "access_token": token}
    try:
        response = requests.post(f"https://{server}/oauth2/exchange", data=form, timeout=60)
        response.raise_for_status()
        return Login(server, _TOKEN_USER, response.json()["refresh_token"])
    except requests.RequestException as error:
        cause = (
            type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
        )
        raise refusal(
            server,
            f"Can't log in to the registry ({cause}). Check the network, and that the stack sets "
            "submitters_push_images.",
        ) from None
