# A KubeRay job with GPU workers. It needs the image of infra/Dockerfile in a registry that the cluster
# can pull from, and a Secret named hae: docs/cluster.md. `authOptions` needs KubeRay 1.5.1 or later.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  # A new name for each `kubectl create`. The tries of one name do a --redo only once.
  generateName: hae-
spec:
  entrypoint: >-
    python -m pipeline.run all --preset gpu --data s3://your-bucket/photos.zip
    --device cuda --cluster.workers 4 --cluster.autoscales true --cluster.wait_seconds 900
    --cluster.grace_seconds 100
  runtimeEnvYAML: |
    env_vars: {RAY_JOB_STOP_WAIT_TIME_S: "110"}
  # A lost head fails the job. Its next try goes on from the last checkpoint in the store.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          # The driver runs here, and the workers need the head until their last checkpoint is written.
          terminationGracePeriodSeconds: 120
          containers:
            - name: ray-head
              image: hae:0.1.0
              envFrom:
                - secretRef: {name: hae}
              env:
                - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "110"}
                - name: HAE_RAYJOB_CLUSTER
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['ray.io/cluster']"}
              resources:
                requests: {cpu: "2", memory: 16Gi, ephemeral-storage: 100Gi}
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      # One pod, so that gradients never cross the network.
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            # Time for a last checkpoint.
            terminationGracePeriodSeconds: 120
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: hae:0.1.0
                envFrom:
                  - secretRef: {name: hae}
                env:
                  # Ray would end the workers 30 s into the grace period.
                  - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "110"}
                resources:
                  # The disk holds the cached data set, the checkpoints and the objects that Ray spills.
                  requests: {cpu: "16", memory: 96Gi, ephemeral-storage: 100Gi, nvidia.com/gpu: "4"}
                  limits: {cpu: "16", memory: 96Gi, nvidia.com/gpu: "4"}
