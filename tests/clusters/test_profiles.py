from importlib import metadata

import jsonschema
import pytest
import yaml
from dask_jobqueue.pbs import PBSJob
from distributed import Security

from leafscape.cli import main
from leafscape.engine.clusters import profiles, queues
from leafscape.engine.clusters.batch import job_options, scheduler_options
from leafscape.engine.clusters.kubernetes import cluster_manifest, secret_manifest
from leafscape.errors import InputError
from leafscape.folders import shipped

KUBERNETES = profiles.Kubernetes(kind="kubernetes", image="i", service_account="a", secrets=["s"])


@pytest.mark.parametrize("name", sorted(set(shipped("deploy")) - {"kubernetes"}))
def test_each_shipped_profile_is_valid_and_can_be_copied(name, tmp_path):
    assert main(["init", name, "--output", str(tmp_path / "mine.yaml")]) == 0
    assert profiles.load_profile(str(tmp_path / "mine.yaml")).kind == name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind: slurn", "did you mean 'slurm'"),
        ("kind: slurm\nwaltime: 1h", "waltime: unknown setting; did you mean 'walltime'"),
        ("kind: slurm\nwalltime: soon", "need a time"),
        ("kind: kubernetes", "image: Field required"),
    ],
)
def test_a_wrong_profile_names_its_cause(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        profiles.load_profile(str(tmp_path / "mine.yaml"))


def test_a_pbs_job_retires_its_workers_before_the_wall_time():
    script = PBSJob("tls://127.0.0.1:1", **job_options(profiles.load_profile("pbs"))).job_script()
    assert "#PBS -l walltime=01:00:00" in script and "ncpus=2" in script
    assert "--lifetime 3240s --lifetime-stagger 90s" in script
    assert "export OPENBLAS_NUM_THREADS=1" in script


def test_the_scheduler_needs_no_interface_that_only_compute_nodes_have():
    def bound(**given):
        return scheduler_options(profiles.Batch(kind="slurm", **given))["interface"]

    assert (bound(interface="absent0"), bound(interface="lo")) == (None, "lo")
    with pytest.raises(InputError, match="this machine has only"):
        bound(scheduler_interface="absent0")


@pytest.mark.parametrize(
    ("answer", "state"),
    [
        (
            "  job_state = Q\n  comment = Not Running: no\n\t cpus\n",
            (True, "in state Q (Not Running: no cpus)"),
        ),
        ("qstat: 7.head Job has finished, use -x", (False, "no longer in the queue")),
        ("qstat: cannot connect to server", None),
    ],
)
def test_what_pbs_says_of_a_job(monkeypatch, answer, state):
    monkeypatch.setattr(queues, "_answer", lambda *_: answer)
    assert queues.pbs_state("7") == state


def closed(schema):
    """The schema, made to refuse misspelt keys too."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    described = schema.get("type") == "object" and "properties" in schema
    return {"additionalProperties": False, **inner} if described else inner


def test_the_kubernetes_manifest_fits_the_operators_schema():
    package = metadata.distribution("dask-kubernetes")
    [crd] = [path for path in package.files if str(path).endswith("crds/daskcluster.yaml")]
    [version] = yaml.safe_load(crd.read_text())["spec"]["versions"]
    schema = closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    manifest = cluster_manifest(KUBERNETES, "test")
    assert manifest["apiVersion"].endswith(version["name"])
    jsonschema.Draft4Validator(schema).validate(manifest["spec"])
    manifest["spec"]["worker"]["spec"]["containers"][0]["imagee"] = "i"
    assert not jsonschema.Draft4Validator(schema).is_valid(manifest["spec"])


def test_the_key_is_in_the_secret_alone():
    security = Security.temporary()
    assert "PRIVATE KEY" in str(secret_manifest(KUBERNETES, "test", security))
    assert "PRIVATE KEY" not in str(cluster_manifest(KUBERNETES, "test"))
