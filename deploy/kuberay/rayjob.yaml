# One run on Kubernetes, with the KubeRay operator. Push the image of ../Dockerfile where the cluster
# can pull it, put its name in place of apex-rl:0.2.0, and:
#   kubectl apply -f volume.yaml -f rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: apex
spec:
  jobId: apex # The head stops the job by this name before it is deleted.
  # To go on after the head was lost, delete the RayJob and apply it with:
  #   exec apex resume /runs/acrobot --address auto
  entrypoint: >-
    exec apex train acrobot actors.count=12 replay.shards=2 learner.device=cuda
    metrics.port=9464 metrics.host=0.0.0.0 --address auto --out /runs/acrobot
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "600"  # Ray's own 3 s are too few for a checkpoint.
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 120 # Time for a last scrape.
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    # For groups of a fixed size, remove these four lines: a run that does not fit is then refused at once.
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # The head drives the run and writes its folder, and holds no actor.
      template:
        metadata:
          labels:
            app.kubernetes.io/part-of: apex
          annotations:
            prometheus.io/scrape: "true"
            prometheus.io/port: "9464"
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 630 # The job's 600 s, and time for Ray to end.
          securityContext:
            fsGroup: 1000 # The image's user, who writes the volume.
          containers:
            - name: head
              image: apex-rl:0.2.0
              lifecycle:
                preStop: # Kubernetes signals only Ray itself. This sends the run SIGTERM, and waits for its save.
                  exec:
                    command: [ray, job, stop, --address, "http://127.0.0.1:8265", apex]
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: apex-metrics, containerPort: 9464}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - name: runs
              persistentVolumeClaim:
                claimName: apex-runs
    workerGroupSpecs:
      - groupName: learner
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams:
          num-gpus: "1"
        template:
          spec:
            restartPolicy: Never
            terminationGracePeriodSeconds: 630
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: learner
                image: apex-rl:0.2.0
                lifecycle: &outlive-the-save
                  preStop: # All pods are deleted at once, and a save needs the learner and the shards.
                    exec:
                      command:
                        - sh
                        - -c
                        - while grep -qsaE '^ray::Hosted(Learner|Shard)' /proc/[0-9]*/cmdline; do sleep 1; done
                resources:
                  requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
      - groupName: workers
        replicas: 1
        minReplicas: 1
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            terminationGracePeriodSeconds: 630
            containers:
              - name: worker
                image: apex-rl:0.2.0
                lifecycle: *outlive-the-save
                resources:
                  requests: {cpu: "4", memory: 8Gi}
                  limits: {cpu: "4", memory: 8Gi}
