# Apply in the provider's workspace, after config/examples/schema.yaml.
apiVersion: apis.kcp.io/v1alpha2
kind: APIExport
metadata:
  name: databases
spec:
  resources:
    - name: databases
      group: example.com
      schema: rev1.databases.example.com
      storage:
        crd: {}
  permissionClaims:
    - resource: configmaps
      verbs: [get, list, watch, create, update, delete]
    - group: events.k8s.io
      resource: events
      verbs: [create, patch]
