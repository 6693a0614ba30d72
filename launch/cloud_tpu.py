"""A TpuProvider on the Cloud TPU API: TPU VMs, spot or not, and queued resources."""

import contextlib
import dataclasses
import hashlib
from typing import Any

from configs.accelerators import Accelerator
from configs.environment import gcs_variables
from configs.errors import Failure, Interrupted, UserError
from launch.clock import Clock
from launch.provider import Phase, Status
from training import tpu_api

_POLL_SECONDS = 10
_OPERATION_SECONDS = 1800
_RUN_LABEL = "biggan-tpu-run"
# v2 has no field for Autocheckpoint. Its alpha has, and what that creates, v2 manages.
_CREATE_VERSION = "v2alpha1"
_LOST_NODES = ("PREEMPTED", "TERMINATED", "STOPPED", "HIDDEN")
_QUEUE_PHASES = {
    "ACCEPTED": Phase.QUEUED,
    "WAITING_FOR_RESOURCES": Phase.QUEUED,
    "SUSPENDED": Phase.LOST,
    "FAILED": Phase.LOST,
}
_UNDELETABLE_REQUESTS = ("CREATING", "PROVISIONING", "SUSPENDING", "DELETING")
_HTTP_OF_RPC_CODE = {3: 400, 5: 404, 6: 409, 7: 403, 8: 429, 9: 400, 11: 400, 12: 400, 16: 401}


@dataclasses.dataclass(frozen=True)
class TpuRequest:
    name: str
    zone: str
    project: str
    accelerator: Accelerator
    runtime: str
    spot: bool = False
    queued: bool = False
    service_account: str = ""


class CloudTpu:
    def __init__(self, request: TpuRequest, run_dir: str, clock: Clock):
        self._request, self._clock = request, clock
        self._parent = f"projects/{request.project}/locations/{request.zone}"
        # The label outlives this process, so a restarted supervisor knows its TPU again.
        self._owner = hashlib.sha256(run_dir.encode()).hexdigest()[:32]

    def status(self) -> Status:
        return self._status(self._get("queuedResources"))

    def create(self) -> None:
        name, node = self._request.name, self._node()
        if self._request.queued:
            body: dict[str, Any] = {"spot": {}} if self._request.spot else {}
            body["tpu"] = {"nodeSpec": [{"parent": self._parent, "nodeId": name, "node": node}]}
            method, identity = "queuedResources.create", {"queuedResourceId": name}
        else:
            body = {**node, "schedulingConfig": {"spot": self._request.spot}}
            method, identity = "nodes.create", {"nodeId": name}
        try:
            operation = tpu_api.call(
                _CREATE_VERSION, method, parent=self._parent, body=body, **identity
            )
            self._wait_for(operation, _CREATE_VERSION, method)
        except tpu_api.AlreadyExists:
            pass  # `status` tells whose it is.
        except UserError as error:
            raise UserError(
                f"{error} `gcloud compute tpus tpu-vm accelerator-types list` and `... versions "
                f"list`, with --zone={self._request.zone}, show what --create and --runtime take."
            ) from None

    def delete(self) -> None:
        deadline = self._clock.now() + _OPERATION_SECONDS
        while self._clock.now() < deadline:
            # A TPU that is left behind costs money, so passing errors are waited out.
            with contextlib.suppress(Interrupted, tpu_api.NotFound, tpu_api.AlreadyExists):
                if self._try_to_delete():
                    return
            self._clock.sleep(_POLL_SECONDS)
        raise Interrupted(f"The TPU {self._request.name} could not be deleted.")

    def _try_to_delete(self) -> bool:
        queued = self._get("queuedResources")
        status = self._status(queued)
        if status.phase is Phase.ABSENT:
            return True
        if not status.is_ours:
            raise UserError(f"The TPU {self._request.name} is not this run's, so it is kept.")
        if queued and queued["state"]["state"] not in _UNDELETABLE_REQUESTS:
            operation = self._call("queuedResources.delete", force=True)
            self._wait_for(operation, "v2", "queuedResources.delete")
        elif not queued and status.state not in ("CREATING", "DELETING"):
            self._wait_for(self._call("nodes.delete"), "v2", "nodes.delete")
        return False

    def _status(self, queued: dict[str, Any] | None) -> Status:
        if not queued:
            return self._node_status() or Status(Phase.ABSENT, "absent")
        state = queued["state"]["state"]
        specs = queued.get("tpu", {}).get("nodeSpec") or [{}]
        is_ours = self._is_ours(specs[0].get("node", {}))
        if state == "ACTIVE":
            status = self._node_status() or Status(Phase.LOST, "deleted")
            return dataclasses.replace(status, is_ours=is_ours)
        error = queued["state"].get("failedData", {}).get("error")
        failure = _failure(error, "queuedResources.create") if error else None
        return Status(_QUEUE_PHASES.get(state, Phase.BUSY), state, is_ours, failure)

    def _node_status(self) -> Status | None:
        node = self._get("nodes")
        if not node:
            return None
        state = node.get("state", "UNKNOWN")
        if state == "READY" and node.get("health") == "UNHEALTHY_MAINTENANCE":
            state = "in maintenance"
        phase = Phase.LOST if state in _LOST_NODES else Phase.BUSY
        return Status(Phase.READY if state == "READY" else phase, state, self._is_ours(node))

    def _is_ours(self, node: dict[str, Any]) -> bool:
        return node.get("labels", {}).get(_RUN_LABEL) == self._owner

    def _node(self) -> dict[str, Any]:
        node: dict[str, Any] = {
            "acceleratorType": self._request.accelerator.api_name,
            "runtimeVersion": self._request.runtime,
            "autocheckpointEnabled": True,
            "networkConfig": {"enableExternalIps": True},
            "labels": {"created-by": "biggan-tpu", _RUN_LABEL: self._owner},
            # A pod's workers read the data themselves, and take their settings from here.
            "metadata": {
                "tensorflow-env-vars": " ".join(f"-e {k}={v}" for k, v in gcs_variables().items())
            },
        }
        if self._request.service_account:
            node["serviceAccount"] = {"email": self._request.service_account}
        return node

    def _call(self, method: str, **arguments: Any) -> dict[str, Any]:
        name = f"{self._parent}/{method.partition('.')[0]}/{self._request.name}"
        return tpu_api.call("v2", method, name=name, **arguments)

    def _get(self, collection: str) -> dict[str, Any] | None:
        try:
            return self._call(f"{collection}.get")
        except tpu_api.NotFound:
            return None

    def _wait_for(self, operation: dict[str, Any], version: str, method: str) -> None:
        deadline = self._clock.now() + _OPERATION_SECONDS
        while not operation.get("done"):
            if self._clock.now() > deadline:
                raise Interrupted(f"The TPU API has not finished {method} in 30 minutes.")
            self._clock.sleep(_POLL_SECONDS)
            with contextlib.suppress(Interrupted):
                operation = tpu_api.call(version, "operations.get", name=operation["name"])
        if "error" in operation:
            raise _failure(operation["error"], method)


def _failure(error: dict[str, Any], method: str) -> Failure:
    status = _HTTP_OF_RPC_CODE.get(error.get("code", 0), 503)
    return tpu_api.explain(status, error.get("message", ""), method)
