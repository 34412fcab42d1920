{{- if not (.Capabilities.APIVersions.Has "wildwest.dev/v1/Herd") }}
{{- fail "discovery lacks the chart's own kind" }}
{{- end }}
apiVersion: wildwest.dev/v1
kind: Herd
metadata:
  name: cattle
spec:
  size: {{ .Values.size }}
---
apiVersion: v1
kind: Service
metadata:
  name: gate
spec:
  ports:
    - port: {{ add 8000 .Values.size }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hand
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hand
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects:
  - {kind: ServiceAccount, name: hand, namespace: {{ .Release.Namespace }}}
{{- if .Values.barn }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: barn
data:
  namespace: {{ (lookup "v1" "Namespace" "" .Release.Namespace).metadata.uid | quote }}
{{- end }}
