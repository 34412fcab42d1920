# Apply in root:provider, after schema.yaml.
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
