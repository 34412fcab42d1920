# Apply in the provider's workspace. The CRD holds the provider's own Plans, and the
# schema, which must match it, is how consumers see those that the CachedResource selects.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: plans.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Plan, listKind: PlanList, plural: plans, singular: plan}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {maxGiB: {type: integer}}}
---
apiVersion: apis.kcp.io/v1alpha1
kind: APIResourceSchema
metadata: {name: rev1.plans.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Plan, listKind: PlanList, plural: plans, singular: plan}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns: [{name: MaxGiB, type: integer, jsonPath: .spec.maxGiB}]
      schema:
        type: object
        properties:
          spec: {type: object, properties: {maxGiB: {type: integer}}}
---
apiVersion: cache.kcp.io/v1alpha1
kind: CachedResource
metadata: {name: plans}
spec:
  group: example.com
  version: v1
  resource: plans
  labelSelector:
    matchLabels: {example.com/public: "true"}
