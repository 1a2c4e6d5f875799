"""Deploy iam.yaml, and write the result into the launcher files beside this script. Run it again to change anything."""

import ipaddress
import json
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import boto3
import tyro
from botocore.exceptions import BotoCoreError, ClientError, WaiterError

from prep import PrepError
from prep.cli import plain_errors

HERE = Path(__file__).parent


def configure(region: str, input: str, output: str, ssh_from: str, vpc: str = "", stack: str = "prep") -> None:
    """Prepare an AWS account, and the launcher files, for `ray up`.

    Args:
        region: The buckets' region, such as us-east-1.
        input: The s3:// folder that jobs may read. It becomes $PREP_INPUT.
        output: The s3:// folder that jobs may write. It becomes $PREP_OUTPUT.
        ssh_from: The only addresses that may reach the nodes, such as 203.0.113.7/32.
        vpc: A VPC with public subnets. By default the region's default VPC.
        stack: The CloudFormation stack's name.
    """
    parameters = {"Input": _place("input", input), "Output": _place("output", output), "SshFrom": _range(ssh_from)}
    if f"{parameters['Input']}/".startswith((f"{parameters['Output']}/", f"{parameters['Output']}-checkpoints/")):
        raise PrepError(f"The input {input} lies in the output {output} or its checkpoints, where jobs may delete.")
    try:
        session = boto3.Session(region_name=region)
        parameters["FolderMarkers"] = _folder_markers(session, f"{parameters['Output']}-checkpoints")
        parameters["Vpc"] = vpc or _default_vpc(session)
        print(f"Deploying the stack {stack} in {region}. That takes a few minutes.", file=sys.stderr)
        settings = _deploy(session.client("cloudformation"), stack, parameters) | {"Region": region}
    except (BotoCoreError, ClientError) as error:
        raise PrepError(f"Can't deploy the stack {stack} in {region}: {error}") from None
    for path in sorted(HERE.glob("aws-*.yaml")):
        path.write_text(
            filled(path.read_text(), settings, f"s3://{parameters['Input']}", f"s3://{parameters['Output']}")
        )
        print(f"Wrote {path}")
    print("Next: ray up cluster/aws-cpu.yaml")


def filled(text: str, settings: dict[str, str], input: str, output: str) -> str:
    """A launcher file with its settings replaced, and its comments and the user's edits kept."""
    text = re.sub(r"\S+(  # set: (\w+))$", lambda found: json.dumps(settings[found[2]]) + found[1], text, flags=re.M)
    variables = f"PREP_INPUT={shlex.quote(input)} PREP_OUTPUT={shlex.quote(output)}"
    return re.sub(r"PREP_INPUT=.*", lambda _: variables, text)


def _place(flag: str, uri: str) -> str:
    if not (found := re.fullmatch(r"s3://([a-z0-9.-]+(/[^/*?$\n]+)*)/?", uri)):
        raise PrepError(f"--{flag} can't be {uri!r}. Give s3://BUCKET/FOLDER, with none of * ? $ in it.")
    return found[1]


def _folder_markers(session: Any, place: str) -> str:
    """The ARNs of the keys that stand for the folder `place` and for each folder above it, as iam.yaml takes them."""
    partition, parts = session.client("s3").meta.partition, place.split("/")
    depths = range(min(2, len(parts)), len(parts) + 1)
    return "$".join(f"arn:{partition}:s3:::{'/'.join(parts[:depth])}/" for depth in depths)


def _range(text: str) -> str:
    try:
        network = ipaddress.IPv4Network(text)
    except ValueError:
        raise PrepError(
            f"--ssh-from can't be {text!r}. Give an IPv4 address, or a range by its start: 203.0.113.0/24."
        ) from None
    if network.prefixlen < 8:
        raise PrepError(f"--ssh-from {text} opens SSH to much of the internet. Give your own address or network.")
    return str(network)


def _default_vpc(session: Any) -> str:
    if found := session.client("ec2").describe_vpcs(Filters=[{"Name": "is-default", "Values": ["true"]}])["Vpcs"]:
        return str(found[0]["VpcId"])
    raise PrepError(f"{session.region_name} has no default VPC. Pass --vpc, or run `aws ec2 create-default-vpc`.")


def _deploy(client: Any, stack: str, parameters: dict[str, str]) -> dict[str, str]:
    """Create or update the stack, and give its outputs."""
    request = {
        "StackName": stack,
        "TemplateBody": (HERE / "iam.yaml").read_text(),
        "Parameters": [{"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()],
        "Capabilities": ["CAPABILITY_IAM"],
    }
    try:
        try:
            client.create_stack(**request, OnFailure="ROLLBACK")
            awaited = "stack_create_complete"
        except client.exceptions.AlreadyExistsException:
            client.update_stack(**request)
            awaited = "stack_update_complete"
        client.get_waiter(awaited).wait(StackName=stack, WaiterConfig={"Delay": 5, "MaxAttempts": 240})
    except ClientError as error:
        if "No updates are to be performed" not in str(error):
            raise
    except WaiterError as error:
        events = client.describe_stack_events(StackName=stack)["StackEvents"]
        reasons = [event.get("ResourceStatusReason") for event in events if event["ResourceStatus"].endswith("FAILED")]
        raise PrepError(
            f"The stack {stack} failed: {reasons[-1] if reasons else error}. Put that right, and run this again. "
            f"If the stack was new, first run `aws cloudformation delete-stack --stack-name {stack} "
            f"--region {client.meta.region_name}`."
        ) from None
    outputs = client.describe_stacks(StackName=stack)["Stacks"][0]["Outputs"]
    return {output["OutputKey"]: output["OutputValue"] for output in outputs}


if __name__ == "__main__":
    with plain_errors():
        tyro.cli(configure)
