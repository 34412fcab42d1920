# For when no object is stored in v1 any more.
apiVersion: apis.kcp.io/v1alpha1
kind: APIResourceSchema
metadata: {name: rev4.databases.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Database, listKind: DatabaseList, plural: databases, singular: database}
  versions:
    - name: v2
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [engine]
            properties:
              engine: {type: string, enum: [postgres, mysql]}
              diskGiB: {type: integer, minimum: 1, default: 10}
          status: {type: object, properties: {phase: {type: string}}}
