# Training with jobs/train_ray.py: an on-demand head, and one-GPU workers from zero and back to zero.
# Run cluster/configure.py once: it fills in the S3 URIs and the lines marked "set:".
# Run `ray up` from the repository's root. docs/cluster.md has the steps.
cluster_name: prep-gpu  # The head's role may manage only clusters named prep-*.
max_workers: 4  # Of all types together.
upscaling_speed: 100
idle_timeout_minutes: 2
auth_mode: token

provider:
  type: aws
  region: us-east-1  # set: Region
  cache_stopped_nodes: false  # Or `ray down` would leave disks behind.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config: &node
      InstanceType: m5.xlarge
      ImageId: resolve:ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      IamInstanceProfile:
        Name: run-configure-first  # set: HeadProfile
      SecurityGroupIds:
        - run-configure-first  # set: SecurityGroup
      MetadataOptions: {HttpEndpoint: enabled, HttpTokens: required, HttpPutResponseHopLimit: 1}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 40, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}

  # On demand, because losing one worker restarts them all. For spot, uncomment InstanceMarketOptions.
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16, GPU: 1}  # The CPUs decode images.
    node_config:
      <<: *node
      InstanceType: g5.4xlarge
      # InstanceMarketOptions: {MarketType: spot}
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile:
        Name: run-configure-first  # set: WorkerProfile
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}

file_mounts:
  ~/rayprep/prep: prep
  ~/rayprep/jobs: jobs
  ~/rayprep/cluster: cluster
  ~/rayprep/.python-version: .python-version
  ~/rayprep/constraints.txt: constraints.txt
  ~/rayprep/pyproject.toml: pyproject.toml
  ~/rayprep/README.md: README.md
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - bash ~/rayprep/cluster/install.sh torch
head_setup_commands: []
worker_setup_commands: []

# A job inherits the directory and the environment of `ray start --head`.
head_start_ray_commands:
  - ray stop
  - >-
    cd ~/rayprep; ulimit -n 65536;
    PREP_INPUT=s3://your-bucket/input PREP_OUTPUT=s3://your-bucket/output
    ray start --head --num-cpus=0 --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - cd ~/rayprep; ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
