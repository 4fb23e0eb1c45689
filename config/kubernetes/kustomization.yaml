# Replicas on a PostgreSQL database and an S3 bucket that exist already. It takes Kubernetes 1.30 or
# later, and a Secret called quantd of the variables in secret.env.example. See docs/cluster.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: quantd

images:
  - name: quantd
    newName: registry.example.com/quantd # where you pushed the Dockerfile's image
    newTag: latest

resources:
  - namespace.yaml
  - api.yaml
  - worker.yaml
  - scaling.yaml # needs KEDA; without this line, use kubectl scale

patches:
  - path: replica.yaml
    target:
      kind: Deployment

labels:
  - pairs:
      app.kubernetes.io/name: quantd
    includeSelectors: true
