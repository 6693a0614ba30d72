import json
import shlex
import sys

import pytest

from configs.accelerators import Accelerator
from configs.errors import Failure, Interrupted, UserError
from launch import supervise_command
from launch.clock import Clock
from launch.cloud_tpu import CloudTpu, TpuRequest
from launch.provider import Phase
from records import storage
from tests.cloud.tpu_api import PROJECT, ZONE, document
from tests.cloud.vm import WHERE, eventually

TPU = "my-tpu"


class CloudClock(Clock):
    """Waits cost nothing, and each moves the API on."""

    def __init__(self, api):
        super().__init__()
        self.api, self.time, self.on_wait = api, 0.0, lambda: None

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds
        assert self.time < 3e5, "it never ends"
        self.api.tick()
        self.on_wait()
        self.check()


class Cloud:
    def __init__(self, api, vm, bucket):
        self.api, self.vm, self.run_dir, self.clock = api, vm, f"{bucket}/run", CloudClock(api)
        api.on_node_gone = vm.wipe

    def supervise(self, *flags):
        named = [f"--tpu={TPU}", f"--tpu_zone={ZONE}", f"--gcp_project={PROJECT}"]
        arguments = ["--create=v3-8", f"--model_dir={self.run_dir}", *named, *flags]
        return supervise_command.run(arguments, self.clock)

    def once_running(self, *actions):
        """Does these things, one at each of the next waits, once the run has started."""
        waiting = list(actions)

        def on_wait():
            if waiting and (self.vm.home / "biggan-tpu/.job/flags").exists():
                eventually(lambda: self.vm.lines("started"))
                waiting.pop(0)()

        self.clock.on_wait = on_wait

    def provider(self, queued=False, run_dir=None):
        tpu = TpuRequest(TPU, ZONE, PROJECT, Accelerator.parse("v5e-4"), "image", True, queued)
        return CloudTpu(tpu, run_dir or self.run_dir, self.clock)

    def count(self, verb):
        return sum(method.endswith(f".{verb}") for _, method in self.api.calls)

    @property
    def log(self):
        return storage.read_bytes(f"{self.run_dir}/supervisor.jsonl").decode()

    @property
    def events(self):
        return [json.loads(line)["event"] for line in self.log.splitlines()]


@pytest.fixture
def cloud(api, vm, bucket):
    return Cloud(api, vm, bucket)


@pytest.mark.parametrize("queued", [False, True])
def test_a_tpu_is_spot_with_autocheckpoint_and_is_deleted_even_half_made(cloud, queued):
    provider = cloud.provider(queued)
    provider.create()
    if queued:
        assert cloud.api.queued[TPU]["spot"] == {} and provider.status().phase is Phase.QUEUED
        cloud.api.tick(), cloud.api.tick()
        assert provider.status().state == "PROVISIONING"
    node = cloud.api.nodes[TPU]
    assert node["autocheckpointEnabled"] and node["acceleratorType"] == "v5litepod-4"
    assert queued or node["schedulingConfig"] == {"spot": True}
    with pytest.raises(UserError, match="not this run's"):
        cloud.provider(queued, "gs://another/run").delete()
    cloud.api.errors["queuedResources.delete" if queued else "nodes.delete"] += [503]
    provider.delete()
    assert not cloud.api.nodes and not cloud.api.queued


def test_every_state_of_the_api_has_a_phase(cloud):
    def phases(schema, put):
        found = {}
        for state in document("v2")["schemas"][schema]["properties"]["state"]["enum"]:
            put(state)
            found.setdefault(cloud.provider().status().phase, set()).add(state)
        del found[Phase.BUSY]
        return found

    assert phases("Node", lambda state: cloud.api.add_node(TPU, state=state)) == {
        Phase.READY: {"READY"},
        Phase.LOST: {"PREEMPTED", "TERMINATED", "STOPPED", "HIDDEN"},
    }
    cloud.api.add_node(TPU)
    assert phases(
        "QueuedResourceState", lambda s: cloud.api.queued.update({TPU: {"state": {"state": s}}})
    ) == {
        Phase.READY: {"ACTIVE"},
        Phase.QUEUED: {"ACCEPTED", "WAITING_FOR_RESOURCES"},
        Phase.LOST: {"SUSPENDED", "FAILED"},
    }


@pytest.mark.parametrize("loss", ["preempted", "queued", "deleted"])
def test_a_lost_tpu_is_made_again_and_runs_the_same_command(cloud, loss):
    first = []

    def lose():
        first.extend(cloud.vm.arguments)
        cloud.api.preempt(TPU)
        if loss == "deleted":
            del cloud.api.nodes[TPU]

    cloud.vm.plan("run", 0)
    cloud.once_running(lose)
    assert cloud.supervise("--spot", "--release", "--ch=8", *["--queued"] * (loss == "queued")) == 0
    assert cloud.vm.arguments == first and {"--ch=8", "--use_tpu"} <= set(first)
    assert [word for word in first if word.startswith("--tpu=")][-1] == "--tpu=local"
    assert cloud.count("create") == 2 and not cloud.api.nodes and not cloud.api.queued
    assert cloud.events.count("lost") == 1 and cloud.events[-3:] == ["ended", "deleting", "deleted"]


def test_maintenance_and_broken_connections_keep_the_tpu(cloud):
    node, unreachable = cloud.api.nodes.get, cloud.vm.folder / "unreachable"
    cloud.vm.plan("run", 0)
    cloud.once_running(
        lambda: cloud.api.errors["nodes.get"].append(503),
        unreachable.touch,
        unreachable.unlink,
        lambda: (node(TPU).update(health="UNHEALTHY_MAINTENANCE"), cloud.vm.power_off()),
        lambda: node(TPU).update(state="REPAIRING"),
        lambda: node(TPU).update(state="READY", health="HEALTHY"),
    )
    assert cloud.supervise("--create=v3-32") == 0
    assert (cloud.count("create"), cloud.count("delete"), cloud.events.count("lost")) == (1, 0, 1)
    assert node(TPU)["runtimeVersion"] == "tpu-vm-tf-2.15.1-pod-se"
    assert "--tpu=local" not in cloud.vm.arguments and "may still cost money" in cloud.log


@pytest.mark.parametrize("queued", [[], ["--queued"]])
def test_lack_of_quota_or_chips_is_waited_out_and_is_no_failure(cloud, queued):
    cloud.api.errors["queuedResources.create" if queued else "nodes.create"] += [429, 429]
    cloud.api.failing_creations += [8]
    cloud.vm.plan(0)
    assert cloud.supervise("--max_failures=1", *queued) == 0
    assert cloud.events.count("no_capacity") == 3


def test_a_day_without_capacity_ends_it(cloud):
    cloud.api.errors["nodes.create"] += [429] * 10
    cloud.clock.on_wait = lambda: setattr(cloud.clock, "time", cloud.clock.time + 4e4)
    with pytest.raises(Failure, match="No TPU was granted in a day"):
        cloud.supervise()


@pytest.mark.parametrize(("status", "words"), [(403, "roles/tpu.admin"), (400, "versions list")])
def test_a_refused_request_is_not_repeated(cloud, status, words):
    cloud.api.errors["nodes.create"] += [status]
    with pytest.raises(UserError, match=words):
        cloud.supervise()
    assert cloud.count("create") == 1


@pytest.mark.parametrize("code", [2, 3])
def test_final_exits_release_the_tpu_and_show_the_reason(cloud, code):
    cloud.vm.plan(code)
    assert cloud.supervise("--release") == code
    assert len(cloud.vm.lines("started")) == 1 and not cloud.api.nodes and "pjrt=" in cloud.log


def test_gclouds_own_exit_2_is_retried_until_it_gives_up(cloud):
    (cloud.vm.folder / "unreachable").touch()
    with pytest.raises(Failure, match="Gave up after 3"):
        cloud.supervise("--release", "--max_failures=3")
    assert not cloud.api.nodes


def test_a_silent_vm_is_replaced(cloud):
    cloud.vm.plan("run", 0)
    cloud.once_running(*[lambda: setattr(cloud.clock, "time", cloud.clock.time + 5000)] * 2)
    assert cloud.supervise() == 0
    assert "hang" in cloud.events and cloud.count("create") == 2


def test_the_time_limit_saves_before_it_releases(cloud):
    output = []
    cloud.api.on_node_gone = lambda _: output.extend(cloud.vm.lines("home/biggan-tpu/.job/output"))
    cloud.vm.plan("run")
    cloud.once_running(lambda: None)
    with pytest.raises(Interrupted, match="time limit"):
        cloud.supervise("--release", "--max_hours=0.05")
    assert output[-1] == "saved" and not cloud.api.nodes


def test_anothers_tpu_is_used_but_never_deleted(cloud):
    cloud.api.add_node(TPU, acceleratorType="v3-8", labels={"created-by": "biggan-tpu"})
    cloud.vm.plan(0)
    assert cloud.supervise("--release") == 0
    cloud.api.preempt(TPU)
    with pytest.raises(UserError, match="PREEMPTED, and was not created for this run"):
        cloud.supervise("--release")
    assert cloud.count("delete") == cloud.count("create") == 0


def test_a_supervisor_that_was_killed_finds_its_run_and_its_tpu_again(cloud):
    def die():
        raise SystemExit

    cloud.vm.plan("run")
    cloud.once_running(die)
    with pytest.raises(SystemExit):
        cloud.supervise()
    with pytest.raises(UserError, match="running another command"):
        cloud.supervise("--ch=4", "--release")
    assert cloud.api.nodes
    with pytest.raises(Interrupted):
        cloud.supervise("--release", "--max_hours=0.02")
    assert "attached" in cloud.events and len(cloud.vm.lines("started")) == 1
    assert not cloud.api.nodes


def test_the_copied_code_supervises_on_the_vm(cloud):
    trainer = "import sys; sys.exit(3 if sys.argv[-3] == '--tpu=local' else 2)"
    python = shlex.quote(sys.executable)
    cloud.vm.write_program("python", f'echo "{trainer}" >main.py; exec {python} "$@"')
    exit_file = cloud.vm.home / "biggan-tpu/.job/exit"
    cloud.clock.on_wait = lambda: exit_file.parent.exists() and eventually(exit_file.exists)
    assert cloud.supervise() == 3 and cloud.events.count("ended") == 2
    assert "Training diverged" in cloud.vm.script("run.sh", "log", *WHERE)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--create=v3-9"], "no TPU of type"),
        (["--tpu=local"], "needs a name"),
        (["--data_dir=photos", "--config=mine.json"], "--data_dir=photos, --config=mine.json"),
        (["--batch_size=12"], "multiple of 8"),
        (["--create=v5e-4", "--engine=estimator"], "--engine=strategy"),
        (["--runtime=tpu-vm-tf-2.15.1-pod-se"], "does not suit a v3-8"),
        (["--model_dir=gs://absent/run"], "gs://absent does not exist"),
    ],
)
def test_mistakes_are_caught_before_a_tpu_is_paid_for(cloud, flags, words):
    with pytest.raises(UserError, match=words):
        cloud.supervise(*flags)
    assert cloud.api.calls == [] and storage.list_dir(cloud.run_dir) == []


def test_a_copy_that_cannot_set_a_vm_up_creates_none(cloud, tmp_path, monkeypatch):
    monkeypatch.setattr(supervise_command, "_ROOT", str(tmp_path))
    with pytest.raises(UserError, match="from a checkout"):
        cloud.supervise()
    assert cloud.api.calls == []
