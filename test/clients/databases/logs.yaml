# Apply in the provider's workspace. The schema names the kind of the subresource
# databases/logs, and an object of the CRD says where the server is that answers it.
apiVersion: apis.kcp.io/v1alpha1
kind: APIResourceSchema
metadata: {name: rev1.logs.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: DatabaseLog, listKind: DatabaseLogList, plural: logs, singular: log}
  versions: [{name: v1, served: true, storage: true, schema: {type: object}}]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servers.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Server, plural: servers}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status:
              type: object
              properties:
                endpoints:
                  type: array
                  items: {type: object, properties: {url: {type: string}, caBundle: {type: string, format: byte}}}
