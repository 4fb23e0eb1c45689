# A worker for every two jobs. Those that run count too, or an empty queue would stop busy workers.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: quantd-worker
spec:
  scaleTargetRef:
    name: quantd-worker
  minReplicaCount: 1
  maxReplicaCount: 12 # a replica takes up to 5 connections, and PostgreSQL allows 100 by default
  triggers:
    - type: postgresql
      metadata:
        connectionFromEnv: QUANTD_DATABASE
        query: SELECT queued + running FROM quantd.load
        targetQueryValue: "2" # QUANTD_WORKERS
