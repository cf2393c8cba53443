apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - server.yaml
  - agent.yaml
images:
  # There is no published image. Build deploy/Dockerfile, push it, and name it here.
  - name: gpuroom
    newName: registry.example.org/gpuroom
    newTag: local
