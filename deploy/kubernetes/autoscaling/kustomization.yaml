apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, autoscaler.yaml]
patches:
  # Or every apply would undo the autoscaler's work.
  - target: {kind: Deployment, name: drainline-worker}
    patch: '[{"op": "remove", "path": "/spec/replicas"}]'
