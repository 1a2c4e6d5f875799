"""From a job to a published data set: plan, build each shard, commit."""
