# The fields of a RayJob in KubeRay v1.8.0 (copyright the KubeRay authors, Apache License 2.0): names, types and enums.
#
# They are transcribed from the API reference that KubeRay generates from the same Go types as its CRD:
# docs/reference/api.md in the repository ray-project/kuberay, at commit dd8a8b8c2a939b3877fc0f4d195cf12ee0c82970.
# For another release, open that file at its tag, and write one line here for each row of each type's table.
# The reference does not say which fields are required. Those are the ones in ray-operator/apis/ray/v1/*_types.go
# that have neither `omitempty` nor `+optional`.
#
# A name that ends in ! is required. [T] is an array, a | b is an enum, and map is a map of strings to strings.
# core.T and meta.T are Kubernetes' own types. A type that is named but has no table here accepts nothing, so add its
# table before you use it.

RayJob:
  apiVersion!: ray.io/v1 |
  kind!: RayJob |
  metadata: meta.ObjectMeta
  spec: RayJobSpec
  status: RayJobStatus

RayJobSpec:
  activeDeadlineSeconds: integer
  backoffLimit: integer
  rayClusterSpec: RayClusterSpec
  submitterPodTemplate: core.PodTemplateSpec
  metadata: map
  clusterSelector: map
  submitterConfig: SubmitterConfig
  managedBy: string
  deletionStrategy: DeletionStrategy
  entrypoint: string
  runtimeEnvYAML: string
  jobId: string
  submissionMode: K8sJobMode | HTTPMode | InteractiveMode | SidecarMode
  entrypointResources: string
  entrypointNumCpus: number
  entrypointNumGpus: number
  ttlSecondsAfterFinished: integer
  preRunningDeadlineSeconds: integer
  shutdownAfterJobFinishes: boolean
  suspend: boolean

SubmitterConfig:
  backoffLimit: integer

RayClusterSpec:
  upgradeStrategy: RayClusterUpgradeStrategy
  authOptions: AuthOptions
  suspend: boolean
  idleSuspend: boolean
  idleTerminationOptions: IdleTerminationOptions
  managedBy: string
  autoscalerOptions: AutoscalerOptions
  headServiceAnnotations: map
  enableInTreeAutoscaling: boolean
  gcsFaultToleranceOptions: GcsFaultToleranceOptions
  historyServerOptions: HistoryServerOptions
  networkPolicy: NetworkPolicyConfig
  tlsOptions: TLSOptions
  headGroupSpec!: HeadGroupSpec
  rayVersion: string
  workerGroupSpecs: [WorkerGroupSpec]

AuthOptions:
  enableK8sTokenAuth: boolean
  secretName: string
  mode: disabled | token

AutoscalerOptions:
  resources: core.ResourceRequirements
  image: string
  imagePullPolicy: string
  securityContext: core.SecurityContext
  idleTimeoutSeconds: integer
  upscalingMode: Default | Aggressive | Conservative
  version: v1 | v2
  env: [core.EnvVar]
  envFrom: [core.EnvFromSource]
  volumeMounts: [core.VolumeMount]
  command: [string]
  args: [string]

HeadGroupSpec:
  template!: core.PodTemplateSpec
  headService: core.Service
  enableIngress: boolean
  ingressOptions: IngressOptions
  resources: map
  labels: map
  rayStartParams: map
  serviceType: string

WorkerGroupSpec:
  suspend: boolean
  groupName!: string
  replicas: integer
  minReplicas!: integer
  maxReplicas!: integer
  idleTimeoutSeconds: integer
  priority: integer
  resources: map
  labels: map
  rayStartParams: map
  template!: core.PodTemplateSpec
  scaleStrategy: ScaleStrategy
  numOfHosts: integer
  labelRefs: [LabelRef]
