apiVersion: v1
kind: Namespace
metadata:
  name: quantd
  labels:
    pod-security.kubernetes.io/enforce: restricted
