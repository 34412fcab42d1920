# Pods, PodTemplates, Deployments and ReplicaSets as custom kinds, for a controller that syncs them to a real cluster. Nothing here runs them.
# A pod's spec is stored as it is written. Only the lists that appliers share are described.
apiVersion: v1
kind: List
items:
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: pods.core}
  spec:
    group: ""
    scope: Namespaced
    names: {plural: pods, singular: pod, kind: Pod, shortNames: [po], categories: [all]}
    versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: &podSpec
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                containers: &byName
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [name]
                    properties: {name: {type: string}}
                initContainers: *byName
                volumes: *byName
            status: &anything {type: object, x-kubernetes-preserve-unknown-fields: true}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: podtemplates.core}
  spec:
    group: ""
    scope: Namespaced
    names: {plural: podtemplates, singular: podtemplate, kind: PodTemplate}
    versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            template: &template
              type: object
              properties: {metadata: *anything, spec: *podSpec}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: deployments.apps}
  spec:
    group: apps
    scope: Namespaced
    names: {plural: deployments, singular: deployment, kind: Deployment, shortNames: [deploy], categories: [all]}
    versions:
    - name: v1
      served: true
      storage: true
      subresources: &scalable
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}
      additionalPrinterColumns:
      - {name: Replicas, type: integer, jsonPath: .spec.replicas}
      - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                replicas: &replicas {type: integer, minimum: 0, default: 1}
                selector: &selector {type: object, x-kubernetes-preserve-unknown-fields: true, x-kubernetes-map-type: atomic}
                template: *template
                strategy: *anything
                paused: {type: boolean}
                minReadySeconds: {type: integer}
                progressDeadlineSeconds: {type: integer}
                revisionHistoryLimit: {type: integer}
            status: *anything
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: replicasets.apps}
  spec:
    group: apps
    scope: Namespaced
    names: {plural: replicasets, singular: replicaset, kind: ReplicaSet, shortNames: [rs], categories: [all]}
    versions:
    - name: v1
      served: true
      storage: true
      subresources: *scalable
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties: {replicas: *replicas, selector: *selector, template: *template, minReadySeconds: {type: integer}}
            status: *anything
