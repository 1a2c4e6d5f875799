"""The launcher files and the IAM stack, as far as they can be tried without AWS: Ray's own code, against moto."""

import json
import os
import re
import shutil
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from runpy import run_path
from unittest import mock
from urllib.parse import unquote, urlsplit

import boto3
import pytest
import yaml
from botocore.client import BaseClient
from ray.autoscaler._private.aws.config import bootstrap_aws
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.util import prepare_config, validate_config
from support import ROOT, SMALL, build

import prep

pytestmark = pytest.mark.slow

REGION = "eu-west-1"
SETTINGS = {"region": REGION, "input": "s3://source/faces/", "output": "s3://results/out", "ssh_from": "203.0.113.7"}
LAUNCHERS = ["aws-cpu.yaml", "aws-gpu.yaml"]


def load(path):
    config = prepare_config(yaml.safe_load(path.read_text()))
    validate_config(config)
    return config


@pytest.fixture(scope="module")
def configured(moto, tmp_path_factory):
    """A copy of cluster/ after configure.py."""
    folder = shutil.copytree(ROOT / "cluster", tmp_path_factory.mktemp("project") / "cluster")
    with mock.patch.dict(os.environ, AWS_ENDPOINT_URL=f"http://127.0.0.1:{moto}"):
        run_path(folder / "configure.py")["configure"](**SETTINGS)
        yield folder


def node_configs(folder, launcher="aws-cpu.yaml"):
    return {name: kind["node_config"] for name, kind in load(folder / launcher)["available_node_types"].items()}


class Role:
    """The deployed policies of a node's instance profile. They hold only Allow, and conditions on strings."""

    def __init__(self, node_config):
        iam = boto3.client("iam")
        profile = iam.get_instance_profile(InstanceProfileName=node_config["IamInstanceProfile"]["Name"])
        role = profile["InstanceProfile"]["Roles"][0]
        self.arn, self.statements = role["Arn"], []
        for policy in iam.list_attached_role_policies(RoleName=role["RoleName"])["AttachedPolicies"]:
            document = iam.get_policy_version(PolicyArn=policy["PolicyArn"], VersionId="v1")["PolicyVersion"][
                "Document"
            ]
            self.statements += document["Statement"]

    def may(self, action, resource, facts=None):
        def matches(value, patterns):
            return any(
                fnmatchcase(value, pattern) for pattern in ([patterns] if isinstance(patterns, str) else patterns)
            )

        return any(
            matches(action, statement["Action"])
            and matches(resource, statement["Resource"])
            and all(
                matches((facts or {}).get(key, ""), wanted)
                for test in statement.get("Condition", {}).values()
                for key, wanted in test.items()
            )
            for statement in self.statements
        )


def test_the_template_passes_cfn_lint():
    result = subprocess.run(
        [Path(sys.executable).with_name("cfn-lint"), ROOT / "cluster/iam.yaml"], capture_output=True
    )
    assert result.returncode == 0, result.stdout.decode()


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_launcher_file_is_valid_and_inherits_none_of_rays_open_defaults(launcher):
    config = load(ROOT / "cluster" / launcher)
    assert config["auth_mode"] == "token" and config["provider"]["cache_stopped_nodes"] is False
    assert "availability_zone" not in config["provider"]
    assert not re.search(r"0\.0\.0\.0|ray-wheels", json.dumps(config))
    assert all((ROOT / path).exists() for path in config["file_mounts"].values())
    for name, kind in config["available_node_types"].items():
        node = kind["node_config"]
        assert (kind["resources"]["CPU"] == 0) == (name == "head") and not kind.get("min_workers")
        assert ("InstanceMarketOptions" in node) == name.startswith("spot")
        assert node["MetadataOptions"]["HttpTokens"] == "required" and node["ImageId"].startswith("resolve:ssm:")
        assert all(
            disk["Ebs"]["Encrypted"] & disk["Ebs"]["DeleteOnTermination"] for disk in node["BlockDeviceMappings"]
        )


def test_nodes_install_the_torch_that_the_tests_use():
    pins = [re.findall(r"torch==[\d.]+", (ROOT / name).read_text()) for name in ("Makefile", "cluster/install.sh")]
    assert set(pins[0]) == set(pins[1])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"input": "/data/faces"}, "Give s3://BUCKET/FOLDER"),
        ({"output": "s3://source"}, "lies in the output"),
        ({"ssh_from": "0.0.0.0/0"}, "opens SSH"),
        ({"ssh_from": "home"}, "IPv4"),
    ],
)
def test_configure_refuses_bad_settings_before_it_calls_aws(setting, message):
    with pytest.raises(prep.PrepError, match=message):
        run_path(ROOT / "cluster/configure.py")["configure"](**SETTINGS | setting)


def test_settings_given_once_reach_both_launchers_and_can_be_changed(configured):
    filled = run_path(configured / "configure.py")["filled"]
    for launcher in LAUNCHERS:
        config = load(configured / launcher)
        assert config["provider"]["region"] == REGION and "run-configure-first" not in json.dumps(config)
        assert (
            "PREP_INPUT=s3://source/faces PREP_OUTPUT=s3://results/out ray start"
            in config["head_start_ray_commands"][1]
        )
        others = dict.fromkeys(["Region", "HeadProfile", "WorkerProfile", "SecurityGroup"], "other")
        again = yaml.safe_load(filled((configured / launcher).read_text(), others, "s3://a/b c", "s3://d/e"))
        assert again["provider"]["region"] == "other"
        assert "PREP_INPUT='s3://a/b c' PREP_OUTPUT=s3://d/e ray start" in again["head_start_ray_commands"][1]


def test_only_the_given_range_reaches_the_nodes_and_only_by_ssh(configured):
    groups = node_configs(configured)["head"]["SecurityGroupIds"]
    (group,) = boto3.client("ec2", REGION).describe_security_groups(GroupIds=groups)["SecurityGroups"]
    rules = [
        (rule["FromPort"], rule["ToPort"], r["CidrIp"]) for rule in group["IpPermissions"] for r in rule["IpRanges"]
    ]
    assert rules == [(22, 22, "203.0.113.7/32")]


def permissions_for(operation, request, cluster, passed_role):
    """What EC2 checks for one call: (action, resource, condition keys)."""
    here, action = f"arn:aws:ec2:{REGION}:123456789012", f"ec2:{operation}"
    if operation.startswith("Describe"):
        return [(action, "*", {})]
    if operation != "RunInstances":
        return [(action, f"{here}:instance/i-1", {"aws:ResourceTag/ray-cluster-name": cluster})]
    tags = {f"aws:RequestTag/{tag['Key']}": tag["Value"] for tag in request["TagSpecifications"][0]["Tags"]}
    used = [f"subnet/{request['SubnetId']}", f"key-pair/{request['KeyName']}", "volume/*", "network-interface/*"]
    used += [f"security-group/{group}" for group in request["SecurityGroupIds"]]
    return [
        (action, f"{here}:instance/*", tags),
        (action, f"arn:aws:ec2:{REGION}::image/ami-1", {}),
        *[(action, f"{here}:{resource}", {}) for resource in used],
        ("ec2:CreateTags", f"{here}:instance/*", tags | {"ec2:CreateAction": operation}),
        ("ssm:GetParameters", f"arn:aws:ssm:{REGION}::parameter{request['ImageId'].removeprefix('resolve:ssm:')}", {}),
        ("iam:PassRole", passed_role, {"iam:PassedToService": "ec2.amazonaws.com"}),
    ]


@pytest.mark.filterwarnings("ignore:Could not find AMI")
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_head_may_start_and_end_every_type_of_worker(configured, launcher):
    config = bootstrap_aws(load(configured / launcher))
    workers = {name: kind["node_config"] for name, kind in config["available_node_types"].items()}
    head, calls, send = Role(workers.pop("head")), [], BaseClient._make_api_call

    def record(client, operation, request):
        calls.append((operation, request))
        return send(client, operation, request)

    with mock.patch.object(BaseClient, "_make_api_call", record):
        provider = AWSNodeProvider(config["provider"], config["cluster_name"])
        for name, node in workers.items():
            provider.create_node(node, {"ray-node-type": "worker", "ray-user-node-type": name}, 1)
        nodes = provider.non_terminated_nodes({})
        provider.set_node_tags(nodes[0], {"ray-node-status": "up-to-date"})
        provider.terminate_nodes(nodes)
        assert len(nodes) == len(workers) and not provider.non_terminated_nodes({})

    started = [request for operation, request in calls if operation == "RunInstances"]
    worker = Role(started[0])
    for (name, node), request in zip(workers.items(), started, strict=True):
        assert request.get("InstanceMarketOptions") == ({"MarketType": "spot"} if name.startswith("spot") else None)
        assert request["IamInstanceProfile"] == started[0]["IamInstanceProfile"] and len(node["SubnetIds"]) > 1
    for operation, request in calls:
        for needed in permissions_for(operation, request, config["cluster_name"], worker.arn):
            assert head.may(*needed) and not worker.may(*needed), needed
    assert not head.may(*permissions_for("TerminateInstances", {}, "someone-elses", "")[0])
    assert not head.may("iam:PassRole", head.arn, {"iam:PassedToService": "ec2.amazonaws.com"})


def s3_permissions(proxy):
    """What S3 checks for the requests that have passed the proxy: (action, resource)."""
    actions = {"GET": "s3:GetObject", "HEAD": "s3:GetObject", "DELETE": "s3:DeleteObject"}
    actions |= {"PUT": "s3:PutObject", "POST": "s3:PutObject"}
    needed = set()
    for method, url, _ in proxy.log:
        bucket, _, key = unquote(urlsplit(url).path).removeprefix("/").partition("/")
        if key:
            needed.add((actions[method], f"arn:aws:s3:::{bucket}/{key}"))
        elif not urlsplit(url).query.startswith("delete"):  # A bulk delete's keys are in its body.
            assert method in ("GET", "HEAD"), url
            needed.add(("s3:ListBucket", f"arn:aws:s3:::{bucket}"))
    return needed


@pytest.mark.parametrize(
    ("output", "markers"), [("out", []), ("team/a, b/out", ["team/", "team/a, b/"])], ids=["top", "nested"]
)
def test_both_roles_allow_what_a_job_and_ray_train_ask_of_s3_and_no_more(output, markers, records, s3, proxy, tmp_path):
    from pyarrow.fs import FileSelector, FileSystem

    source, uri = s3.upload(records, "faces"), f"{s3.uri}/{output}"
    folder = shutil.copytree(ROOT / "cluster", tmp_path / "cluster")
    run_path(folder / "configure.py")["configure"](**SETTINGS | {"input": source, "output": uri, "stack": s3.name})
    proxy.log.clear()

    def keys():
        return {item["Key"] for item in s3.client.list_objects_v2(Bucket=s3.name)["Contents"]}

    build(source, uri, **SMALL)
    before = keys()
    build(source, uri, **SMALL, seed=1, overwrite=True)
    with mock.patch.dict(os.environ, AWS_REQUEST_CHECKSUM_CALCULATION="when_required"):  # The proxy takes no chunks.
        arrow, _ = FileSystem.from_uri(f"{s3.uri}?region=us-east-1")
    arrow.get_file_info(f"{s3.name}/{output}")  # As `ray.data.read_parquet` begins.
    checkpoint = f"{s3.name}/{output}-checkpoints/runs/faces/checkpoint_1"
    arrow.create_dir(checkpoint)
    with arrow.open_output_stream(f"{checkpoint}/face.pt") as file:
        file.write(b"weights")
    assert len(arrow.get_file_info(FileSelector(checkpoint))) == 1
    before |= keys()
    arrow.delete_dir(checkpoint)

    arn = f"arn:aws:s3:::{s3.name}"
    needed = s3_permissions(proxy) | {("s3:DeleteObject", f"{arn}/{key}") for key in before - keys()}
    assert {action for action, _ in needed} == {"s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:ListBucket"}
    assert needed >= {("s3:GetObject", f"{arn}/{output}"), *(("s3:PutObject", f"{arn}/{key}") for key in markers)}
    others = ["faces/train.rec", "faces/", "team", "team/x", "team/x/", "team/a", "team/a, b/x", output, f"{output}2/x"]
    nodes = node_configs(folder)
    for role in Role(nodes["head"]), Role(nodes["on-demand"]):
        assert not [request for request in needed if not role.may(*request)]
        assert not [key for key in others if role.may("s3:PutObject", f"{arn}/{key}")]
        assert not [key for key in others + markers if role.may("s3:DeleteObject", f"{arn}/{key}")]
        assert not role.may("s3:GetObject", f"{arn}/faces-of-others/a.jpg")


def test_an_output_that_is_a_whole_bucket_has_a_bucket_for_its_checkpoints(s3, tmp_path):
    folder = shutil.copytree(ROOT / "cluster", tmp_path / "cluster")
    run_path(folder / "configure.py")["configure"](**SETTINGS | {"output": "s3://results", "stack": s3.name})
    role = Role(node_configs(folder)["on-demand"])
    assert role.may("s3:ListBucket", "arn:aws:s3:::results-checkpoints")
    assert role.may("s3:PutObject", "arn:aws:s3:::results-checkpoints/runs/")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"input": "s3://b-b/o-checkpoints/i", "output": "s3://b-b/o"}, "where jobs may delete"),
        ({"ssh_from": "203.0.113.7/8"}, "a range by its start"),
    ],
)
def test_configure_never_grants_more_than_was_meant(setting, message):
    test_configure_refuses_bad_settings_before_it_calls_aws(setting, message)
