# A workspace of this type stays Initializing until the controller has done its work.
apiVersion: tenancy.kcp.io/v1alpha1
kind: WorkspaceType
metadata:
  name: project
spec:
  extend:
    with:
      - {path: root, name: universal}
  initializer: true
  # Without these, the controller would have all the rights of the workspace's creator.
  initializerPermissions:
    - apiGroups: [""]
      resources: [configmaps]
      verbs: [create]
