apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: herds.wildwest.dev
spec:
  group: wildwest.dev
  scope: Namespaced
  names: {kind: Herd, plural: herds, shortNames: [hd], categories: [all, ranch]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}
      additionalPrinterColumns:
        - {name: Size, type: integer, jsonPath: .spec.size}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                size: {type: integer, minimum: 0}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                size: {type: integer}
