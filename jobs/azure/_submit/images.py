"""Build an image on this machine, push it to the stack's registry, and register it by digest."""

from http import HTTPStatus
from typing import Any

from azure.core import PipelineClient
from azure.core.exceptions import AzureError
from azure.core.pipeline.policies import RedirectPolicy, RetryPolicy
from azure.core.rest import HttpRequest

from jobs.azure._service import replies, sdk
from jobs.azure._service.private_network import REGISTRY_FIREWALL, Service
from jobs.azure._service.session import GET_PAST_FIREWALL, RETRIES, status_of
from jobs.azure._service.workspace import Workspace
from jobs.azure._submit.uploads import PUSHED_ENVIRONMENT
from jobs.findings import refusal
from jobs.image.building import build_once
from jobs.image.engine import BUILDERS, Engine, Login
from jobs.plan.plan import Plan
from jobs.plan.references import Reference
from jobs.progress import Progress

# This user name tells the registry that the password is a token.
_TOKEN_USER = "00000000-0000-0000-0000-000000000000"


def push_image(workspace: Workspace, plan: Plan, progress: Progress) -> str:
    """Build and push the plan's image unless that is done, and return its name with its digest.

    Every job with this build context uses the image from then on.
    """
    version, server = plan.versions.environment, workspace.outputs.registry_login_server
    if not server:
        raise refusal(
            workspace.outputs.workspace,
            "This workspace has no container registry to push to. Just submit the job, and Azure "
            "builds the image. To build it only on this machine, leave out the stack or workspace.",
        )
    reference = Reference(PUSHED_ENVIRONMENT, version)
    pushed = workspace.find_environment(reference)
    if pushed:
        progress.say("This version is already pushed.")
        return replies.require(pushed.image, "properties.image", f"look up {reference}")
    engine = Engine.find(BUILDERS)
    # Log in now to fail before a long build, and again after it in case the token has expired.
    engine.check_login(_log_in(workspace, server))
    tag = build_once(plan, engine, progress)
    digest = engine.push(tag, f"{server}/amlstack:{version}", _log_in(workspace, server), progress)
    image = f"{server}/amlstack@{digest}"
    sdk.create_environment(
        workspace, {"name": PUSHED_ENVIRONMENT, "version": version, "image": image}
    )
    return image


def _firewall_remedy(workspace: Workspace) -> str:
    """Return what to do about the firewall of a registry whose workspace isn't private."""
    remedy = f"{GET_PAST_FIREWALL}."
    if workspace.outputs.made_by_pulumi:
        remedy += " The stack's own registry admits those in network.submitter_ips."
    return f"The registry's firewall doesn't admit your address. {remedy}"


def _log_in(workspace: Workspace, server: str) -> Login:
    """Exchange the user's Azure token for a login to the container registry."""
    token = workspace.session.log_in()
    form = {"grant_type": "access_token", "service": server, "access_token": token}
    # The token goes in the form. The session's own client would also send it in a header.
    client: PipelineClient[HttpRequest, Any] = PipelineClient(
        f"https://{server}",
        policies=[RedirectPolicy(), RetryPolicy(**RETRIES)],
        transport=workspace.session.network.transport(Service.REGISTRY, read_timeout=60),
    )
    request = HttpRequest("POST", f"https://{server}/oauth2/exchange", data=form)
    try:
        with client:
            response = client.send_request(request, retry_on_methods=["POST"])
        if response.status_code == HTTPStatus.FORBIDDEN and REGISTRY_FIREWALL in response.text():
            raise refusal(server, _firewall_remedy(workspace))
        response.raise_for_status()
        reply = replies.parse(replies.RegistryToken, response.json(), "log in to the registry")
        return Login(server, _TOKEN_USER, reply.refresh_token)
    except ValueError:
        raise replies.unreadable("log in to the registry", "isn't JSON") from None
    except AzureError as error:
        status = status_of(error)
        cause = f"HTTP {status}" if status else type(error).__name__
        needed = "you have the role AcrPush on it"
        if workspace.outputs.made_by_pulumi:
            needed = "the stack sets submitters_push_images"
        raise refusal(
            server, f"Can't log in to the registry ({cause}). Check the network, and that {needed}."
        ) from None
