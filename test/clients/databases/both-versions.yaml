# v2 calls the size diskGiB. Fill in CA_BUNDLE, and apply in the provider's workspace.
apiVersion: apis.kcp.io/v1alpha1
kind: APIResourceSchema
metadata: {name: rev2.databases.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Database, listKind: DatabaseList, plural: databases, singular: database}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig: {url: "https://127.0.0.1:9443/convert", caBundle: CA_BUNDLE}
  versions:
    - name: v1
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
              sizeGiB: {type: integer, minimum: 1, default: 10}
          status: {type: object, properties: {phase: {type: string}}}
    - name: v2
      served: true
      storage: false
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
