"""The job on a head and two nodes, while things go wrong. `python -m benchmarks.faults` is the long version."""

import os
from unittest import mock

import pytest
from conftest import Bucket
from fault_drill import Drill
from flaky_proxy import FlakyProxy
from local_cluster import LocalCluster

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def drill(moto):
    bucket = Bucket(moto)
    with FlakyProxy(moto) as proxy, mock.patch.dict(os.environ, AWS_ENDPOINT_URL=proxy.url), LocalCluster() as cluster:
        yield Drill(cluster, proxy, bucket.client, bucket.name, shards=10, seed=0)


def test_the_job_asks_for_cpus_waits_for_them_and_releases_them(drill):
    drill.no_workers_at_first()


def test_lost_nodes_cost_only_the_shards_in_flight(drill):
    drill.nodes_killed(times=2)


def test_nodes_may_be_lost_in_either_pass_over_archives(drill):
    drill.nodes_killed_in_both_passes()


def test_a_sample_that_kills_its_process_is_named_and_the_cpus_are_released(drill):
    drill.sample_crashes()
    drill.until_cpus_are_released()


def test_bad_weather_on_s3_changes_no_byte(drill):
    drill.bad_weather(outage=1)


def test_the_same_command_finishes_after_the_head_is_lost(drill):
    drill.killed("head", "building")
