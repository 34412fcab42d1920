apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: staging
namePrefix: staged-
resources: [ranch.yaml]
configMapGenerator:
  - name: settings
    literals: [feed=hay]
    options: {disableNameSuffixHash: true}
