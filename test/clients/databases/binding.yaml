# Apply in a consumer's workspace.
apiVersion: apis.kcp.io/v1alpha2
kind: APIBinding
metadata:
  name: databases
spec:
  reference:
    export:
      path: root:provider
      name: databases
  permissionClaims:
    # The provider sees only the ConfigMaps with this label, which its own get when it writes them.
    - resource: configmaps
      verbs: [get, list, watch, create, update, delete]
      state: Accepted
      selector:
        matchLabels:
          example.com/managed-by: databases
    - group: events.k8s.io
      resource: events
      verbs: [create, patch]
      state: Accepted
      selector:
        matchAll: true
