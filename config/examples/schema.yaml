# Apply in root:provider. A schema never changes, so its name begins with a revision.
apiVersion: apis.kcp.io/v1alpha1
kind: APIResourceSchema
metadata:
  name: rev1.databases.example.com
spec:
  group: example.com
  scope: Namespaced
  names:
    kind: Database
    listKind: DatabaseList
    plural: databases
    singular: database
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Engine
          type: string
          jsonPath: .spec.engine
        - name: GiB
          type: integer
          jsonPath: .spec.sizeGiB
        - name: Phase
          type: string
          jsonPath: .status.phase
      schema:
        type: object
        description: A database that the provider runs for a consumer.
        required: [spec]
        properties:
          spec:
            type: object
            description: What the consumer asks for.
            required: [engine]
            properties:
              engine:
                type: string
                description: The database software.
                enum: [postgres, mysql]
              sizeGiB:
                type: integer
                description: The size of the disk.
                minimum: 1
                default: 10
          status:
            type: object
            description: What the provider reports.
            properties:
              phase:
                type: string
                description: Ready once the database takes connections.
