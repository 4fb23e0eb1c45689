apiVersion: apps/v1
kind: Deployment
metadata:
  name: quantd-worker
spec:
  # No replicas: each apply would undo the scaling.
  selector:
    matchLabels: &worker
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels: *worker
    spec:
      terminationGracePeriodSeconds: 630 # longer than the drain
      containers:
        - name: quantd
          env:
            - name: QUANTD_ROLE
              value: worker
            - name: QUANTD_WORKERS
              value: "2" # one job can compute while the other moves files
            # Scaling down may pick a busy pod, so its jobs get time to finish. An idle one exits.
            - name: QUANTD_DRAIN_TIME
              value: 10m
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {cpu: "4", memory: 4Gi} # quantd takes a thread for each CPU of the limit
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quantd-worker
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: worker
