apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [ue.yaml, channel.yaml, bs.yaml]
images:
  - name: csilink
    newName: csilink  # Put your registry in front.
    newTag: local
