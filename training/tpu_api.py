"""Requests to the Cloud TPU API: where they go, whose they are, and what their failures mean."""

import contextlib
import http.client
import os
import pathlib
import re
import urllib.request
from typing import Any

from configs.errors import Failure, Interrupted, UserError

_PRODUCT_NAME = pathlib.Path("/sys/class/dmi/id/product_name")
_REPLY_SECONDS = 30
RETRIES = 2


class NotFound(UserError):
    """The API knows no such resource."""


class AlreadyExists(UserError):
    """The name is taken."""


class NoCapacity(Interrupted):
    """Quota or chips are lacking for now."""


def locate(zone: str, project: str) -> tuple[str, str]:
    """Fills in a missing zone or project from the VM that this runs on."""
    zone = zone or _about_this_vm("instance/zone").rpartition("/")[2]
    project = project or _about_this_vm("project/project-id")
    flags = {"--tpu_zone=ZONE": zone, "--gcp_project=PROJECT": project}
    if missing := [flag for flag, value in flags.items() if not value]:
        raise UserError(
            f"Off Google Cloud, a TPU's name is not enough to find it. Add {' and '.join(missing)}."
        )
    if not re.fullmatch(r"[a-z]+-[a-z]+[0-9]+-[a-z0-9]+", zone):
        raise UserError(f"--tpu_zone={zone!r} is not a zone. Give one such as us-central2-b.")
    if not re.fullmatch(r"[a-z0-9][a-z0-9.:-]*", project):
        raise UserError(f"--gcp_project={project!r} is not a project ID. Give one like my-project.")
    return zone, project


def check_name(tpu: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", tpu):
        raise UserError(
            f"--tpu={tpu!r} is not a TPU's name. Give a name (my-tpu), `local`, or an address "
            "(grpc://10.0.0.2:8470)."
        )


def _about_this_vm(key: str) -> str:
    """Asks the metadata server, but only on a machine that says it is Google's."""
    with contextlib.suppress(OSError):
        if os.environ.get("NO_GCE_CHECK") != "true" and "Google" in _PRODUCT_NAME.read_text():
            host = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
            query = urllib.request.Request(
                f"http://{host}/computeMetadata/v1/{key}", headers={"Metadata-Flavor": "Google"}
            )
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(query, timeout=3) as reply:
                return reply.read().decode()
    return ""


def _discovery_url() -> str | None:
    """cloud-tpu-client reads the same variable. `{apiVersion}` in it is filled in."""
    return os.environ.get("TPU_API_DISCOVERY_URL") or None


def credentials() -> Any:
    from google.auth.credentials import AnonymousCredentials

    from records.gcs_requests import default_credentials

    # A token is never sent in the clear.
    if (_discovery_url() or "").startswith("http://"):
        return AnonymousCredentials()
    return default_credentials()[0]


def call(version: str, method: str, **arguments: Any) -> dict[str, Any]:
    """Calls a method under projects.locations, such as `nodes.get`, and returns its reply."""
    import httplib2
    from google.auth import exceptions as auth_errors
    from google_auth_httplib2 import AuthorizedHttp
    from googleapiclient import discovery, errors

    collection, verb = method.split(".")
    # A new connection each time: one left idle between polls goes stale.
    connection = AuthorizedHttp(credentials(), httplib2.Http(timeout=_REPLY_SECONDS))
    try:
        service = discovery.build(
            "tpu",
            version,
            http=connection,
            discoveryServiceUrl=_discovery_url(),
            cache_discovery=False,
        )
        with service:
            resource = getattr(service.projects().locations(), collection)()
            # A repeated create could be taken for a clash of names, so only reads are repeated.
            retries = RETRIES if verb == "get" else 0
            return getattr(resource, verb)(**arguments).execute(num_retries=retries)
    except errors.HttpError as error:
        raise explain(error.status_code, error.reason, method) from None
    except auth_errors.RefreshError as error:
        is_passing = error.retryable or isinstance(error.__cause__, auth_errors.TransportError)
        raise explain(503 if is_passing else 401, str(error), method) from None
    except (
        OSError,
        http.client.HTTPException,
        httplib2.HttpLib2Error,
        auth_errors.TransportError,
    ) as error:
        raise Interrupted(f"The TPU API cannot be reached ({error}). Try again later.") from None


def explain(status: int, message: str, method: str) -> Failure:
    """The failure that an HTTP status of the API stands for."""
    said = f"The TPU API answered {method} with {status}: {message.rstrip('.')}."
    if status == 429:
        return NoCapacity(said)
    if status >= 500 or status == 408:
        return Interrupted(f"{said} Try again later.")
    if status == 401:
        return UserError(f"{said} Run `gcloud auth application-default login`.")
    if status == 403:
        role = "roles/tpu.viewer" if method.endswith(".get") else "roles/tpu.admin"
        return UserError(
            f"{said} Check the project and the zone, run `gcloud services enable "
            f"tpu.googleapis.com`, and give this account {role}."
        )
    return {404: NotFound, 409: AlreadyExists}.get(status, UserError)(said)
