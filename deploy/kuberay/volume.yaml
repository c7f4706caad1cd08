# Holds the run folders. It is apart from the RayJob, so that deleting a job keeps its run.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: apex-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
