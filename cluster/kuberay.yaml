# Preprocessing on Kubernetes: an on-demand head that runs no tasks, and spot workers from zero and back to zero.
# Edit the lines marked "set:", and run `kubectl apply -f cluster/kuberay.yaml`. docs/kubernetes.md has the steps.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: prep  # Your cloud grants access to the buckets to this account.
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: prep
spec:
  # A retry runs this same command on a new cluster, and resumes from the output. Leave --overwrite out of it.
  # set: the script, its input and its output
  entrypoint: >-
    python jobs/preprocess_glint.py
    --input s3://your-bucket/input
    --output s3://your-bucket/output
  backoffLimit: 3
  shutdownAfterJobFinishes: true

  rayClusterSpec:
    rayVersion: "2.61.0"  # The version in constraints.txt, and so in the image.
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}

    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        metadata:
          labels: &identity
            azure.workload.identity/use: "true"  # Only AKS reads this.
          annotations: &keep-node  # Node autoscalers must not evict this pod to save a machine.
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            karpenter.sh/do-not-disrupt: "true"
        spec:
          serviceAccountName: prep
          securityContext: &user {runAsNonRoot: true, runAsUser: 1000}
          nodeSelector: &platform {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
          affinity: &on-demand
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                  - matchExpressions:  # A node must match all of these. One that lacks the label matches NotIn.
                      - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
                      - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
                      - {key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"]}
                      - {key: kubernetes.azure.com/priority, operator: NotIn, values: [spot]}
                      - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
          containers:
            - name: ray-head
              image: &image REGISTRY/rayprep:1  # set: the image, for all pods
              env: &env []  # The head and the workers both get these variables.
              resources:
                requests: &head-size {cpu: "2", memory: 10Gi}  # The job plans in this memory.
                limits: *head-size

    workerGroupSpecs:
      - groupName: spot
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          metadata:
            labels: *identity
          spec:
            serviceAccountName: prep
            automountServiceAccountToken: false  # Only the head's autoscaler calls the Kubernetes API.
            securityContext: *user
            nodeSelector: *platform
            affinity:
              nodeAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                  nodeSelectorTerms:  # A node must match one of these.
                    - matchExpressions: [{key: eks.amazonaws.com/capacityType, operator: In, values: [SPOT]}]
                    - matchExpressions: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]
                    - matchExpressions: [{key: cloud.google.com/gke-spot, operator: In, values: ["true"]}]
                    - matchExpressions: [{key: kubernetes.azure.com/priority, operator: In, values: [spot]}]
                    - matchExpressions: [{key: kubernetes.azure.com/scalesetpriority, operator: In, values: [spot]}]
            tolerations:
              - {key: cloud.google.com/gke-spot, operator: Equal, value: "true", effect: NoSchedule}
              - {key: kubernetes.azure.com/scalesetpriority, operator: Equal, value: spot, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                env: *env
                resources:
                  # A node of 8 vCPUs and 16 GiB keeps some of both for Kubernetes itself.
                  requests: &worker-size {cpu: "7", memory: 12Gi}
                  limits: *worker-size

  # This pod submits the job and holds its log. Losing it counts against the job, so it stays off spot nodes too.
  submitterPodTemplate:
    metadata:
      annotations: *keep-node
    spec:
      restartPolicy: Never
      serviceAccountName: prep
      automountServiceAccountToken: false
      securityContext: *user
      nodeSelector: *platform
      affinity: *on-demand
      containers:
        - name: ray-job-submitter
          image: *image
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
