apiVersion: apps/v1
kind: Deployment
metadata:
  name: quantd-api
spec:
  replicas: 2
  selector:
    matchLabels: &api
      app.kubernetes.io/component: api
  template:
    metadata:
      labels: *api
    spec:
      terminationGracePeriodSeconds: 40 # longer than the sleep and the drain
      containers:
        - name: quantd
          env:
            - name: QUANTD_ROLE
              value: api
            - name: QUANTD_DRAIN_TIME
              value: 20s
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "2", memory: 2Gi}
          lifecycle:
            preStop:
              sleep:
                seconds: 5 # until every node has stopped sending it requests
---
apiVersion: v1
kind: Service
metadata:
  name: quantd
spec:
  selector:
    app.kubernetes.io/component: api
  ports:
    - name: http
      port: 8080
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quantd-api
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # or a lost database would block the draining of nodes
  selector:
    matchLabels:
      app.kubernetes.io/component: api
