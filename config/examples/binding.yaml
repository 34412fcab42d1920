# Apply in root:consumer, which then serves databases.
apiVersion: apis.kcp.io/v1alpha2
kind: APIBinding
metadata:
  name: databases
spec:
  reference:
    export:
      path: root:provider
      name: databases
