package compat

// sample is objects of one kind, as YAML without the outer braces, kind and metadata. $NAMESPACE is theirs, and $PLURAL their name without the suffix.
type sample struct {
	valid, invalid []string
	suffix         string
	// container is for a kind whose objects outlast their delete, and controlled for one that a controller writes.
	container, controlled bool
}

// No rule names a resource that exists, so none has an effect on the other requests.
const (
	idleRules = `[{operations: [CREATE], apiGroups: [example.com], apiVersions: [v1], resources: [nothings]}]`
	idleHook  = `name: a.example.com, clientConfig: {url: "https://hook.invalid/"}, sideEffects: None, admissionReviewVersions: [v1], rules: ` + idleRules
	moment    = `"2026-01-02T03:04:05.000006Z"`
	newEvent  = `eventTime: ` + moment + `, type: Normal, reason: Tried, action: Try, reportingController: example.com/tester, reportingInstance: one, regarding: {namespace: $NAMESPACE}`
	crdNames  = `group: example.com, scope: Namespaced, names: {plural: $PLURAL, kind: K$PLURAL}`
	crdV1     = `name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object`
)

var (
	tokenRequests = []string{`spec: {}`, `spec: {audiences: [a], expirationSeconds: 700}`, `spec: {expirationSeconds: 5}`, `spec: {boundObjectRef: {apiVersion: v1, kind: Secret, name: missing}}`}

	hooks = sample{
		valid: []string{``, `webhooks: [{` + idleHook + `}]`, `webhooks: [{` + idleHook + `, timeoutSeconds: 3, failurePolicy: Ignore, matchConditions: [{name: a, expression: "true"}]}]`},
		invalid: []string{
			`webhooks: [{` + idleHook + `, timeoutSeconds: 31}]`, `webhooks: [{` + idleHook + `, matchPolicy: Loose}]`,
			`webhooks: [{name: a.example.com, clientConfig: {url: "http://hook.invalid/"}, sideEffects: Some, admissionReviewVersions: [v1]}]`,
		},
	}
	rules     = []string{``, `rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]`, `rules: [{apiGroups: ["*"], resources: [a, b], resourceNames: [c], verbs: ["*"]}]`}
	badRules  = []string{`rules: [{apiGroups: [""], resources: [configmaps]}]`, `rules: [{verbs: [get]}]`, `rules: [{apiGroups: [""], resources: [a], nonResourceURLs: [/a], verbs: [get]}]`}
	questions = sample{
		valid:   []string{`spec: {resourceAttributes: {verb: get, resource: secrets}}`, `spec: {nonResourceAttributes: {verb: get, path: /metrics}}`},
		invalid: []string{`spec: {}`, `spec: {resourceAttributes: {verb: get}, nonResourceAttributes: {verb: get}}`},
	}
	bindings = sample{
		valid: []string{
			`roleRef: {kind: ClusterRole, name: reader}`, `roleRef: {kind: ClusterRole, name: reader}, subjects: [{kind: User, name: ann}, {kind: Group, name: crew}]`,
			`roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader}, subjects: [{kind: ServiceAccount, namespace: a, name: robot}]`,
		},
		invalid: []string{`roleRef: {kind: ClusterRole, name: writer}`, `roleRef: {kind: Other, name: reader}`, `roleRef: {kind: ClusterRole, name: reader}, subjects: [{kind: Robot, name: a}]`},
	}
)

var samples = map[string]sample{
	"namespaces": {
		valid: []string{``, `spec: {finalizers: [example.com/a]}`, `status: {phase: Active}`}, invalid: []string{`spec: {finalizers: [bare]}`, `status: {phase: Terminating}`},
		container: true,
	},
	"configmaps": {
		valid:   []string{``, `data: {a: b}`, `data: {a: c, d: e}, binaryData: {f: /w==}`, `data: {a: null}`},
		invalid: []string{`data: {a/b: c}`, `data: {f: x}, binaryData: {f: eA==}`, `immutable: true`, `data: {a: 1}`, `date: {}`},
	},
	"secrets": {
		valid:   []string{``, `stringData: {a: b}`, `data: {a: eA==}, stringData: {c: d}`, `type: Opaque, data: {c: eA==}`},
		invalid: []string{`type: kubernetes.io/tls`, `type: example.com/other`, `data: {a: "*"}`, `stringData: {a b: c}`, `immutable: true`},
	},
	"serviceaccounts": {valid: []string{``, `secrets: [{name: a}]`, `automountServiceAccountToken: false, imagePullSecrets: [{name: b}]`}, invalid: []string{`secrets: a`}},
	"services": {
		valid: []string{
			`spec: {ports: [{port: 80}]}`, `spec: {ports: [{name: web, port: 80, targetPort: http}], selector: {app: a}, sessionAffinity: ClientIP}`,
			`spec: {type: NodePort, ports: [{port: 80}]}`, `spec: {type: ExternalName, externalName: example.com, ports: [{port: 80}]}`,
			`spec: {type: LoadBalancer, ports: [{port: 80}]}, status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}`,
		},
		invalid: []string{`spec: {ports: [{port: 70000, targetPort: 80}]}`, `spec: {type: Other, ports: [{port: 80}]}`, `spec: {ports: [{port: 80}], sessionAffinity: Some}`},
	},
	"resourcequotas": {
		valid:   []string{``, `spec: {hard: {cpu: 0.0005}}`, `spec: {hard: {count/nothings.example.com: 2, services.nodeports: 1}}, status: {hard: {cpu: 1}}`},
		invalid: []string{`spec: {hard: {cpu: -1}}`, `spec: {hard: {pods: 1.5}}`, `spec: {hard: {nothing: 1}}`, `spec: {hard: {cpu: much}}`},

		controlled: true,
	},
	"events": {
		valid:   []string{`involvedObject: {namespace: $NAMESPACE, name: a}`, `involvedObject: {namespace: $NAMESPACE, name: a}, count: 2, message: again, type: Warning`},
		invalid: []string{`involvedObject: {namespace: other}`},
	},
	"events.events.k8s.io": {
		valid:   []string{newEvent, newEvent + `, series: {count: 2, lastObservedTime: ` + moment + `}`},
		invalid: []string{newEvent + `, note: other`, newEvent + `, series: {count: 1}`, newEvent + `, deprecatedCount: 1`},
	},
	"leases.coordination.k8s.io": {
		valid: []string{``, `spec: {holderIdentity: a, leaseDurationSeconds: 5, renewTime: ` + moment + `}`}, invalid: []string{`spec: {leaseDurationSeconds: 0}`, `spec: {leaseTransitions: -1}`},
	},
	"endpointslices.discovery.k8s.io": {
		valid:   []string{`addressType: IPv4`, `addressType: IPv4, endpoints: [{addresses: [192.0.2.1]}], ports: [{port: 80}]`},
		invalid: []string{`addressType: IPv6`, `addressType: IPv4, endpoints: [{addresses: []}]`, `addressType: IPv4, ports: [{protocol: IPX}]`},
	},

	"roles.rbac.authorization.k8s.io":               {valid: rules, invalid: append([]string{`rules: [{nonResourceURLs: [/a], verbs: [get]}]`}, badRules...)},
	"clusterroles.rbac.authorization.k8s.io":        {valid: append([]string{`rules: [{nonResourceURLs: [/a], verbs: [get]}]`}, rules...), invalid: badRules},
	"rolebindings.rbac.authorization.k8s.io":        bindings,
	"clusterrolebindings.rbac.authorization.k8s.io": bindings,

	"selfsubjectreviews.authentication.k8s.io":      {valid: []string{``}},
	"tokenreviews.authentication.k8s.io":            {valid: []string{`spec: {token: wrong}`, `spec: {token: wrong, audiences: [a]}`}, invalid: []string{`spec: {}`}},
	"selfsubjectaccessreviews.authorization.k8s.io": questions,
	"selfsubjectrulesreviews.authorization.k8s.io":  {valid: []string{`spec: {namespace: default}`}, invalid: []string{`spec: {}`}},
	"subjectaccessreviews.authorization.k8s.io":     {valid: []string{`spec: {user: nobody, resourceAttributes: {verb: get, resource: secrets}}`}, invalid: append(questions.valid, `spec: {user: a}`)},
	"localsubjectaccessreviews.authorization.k8s.io": {
		valid:   []string{`spec: {user: nobody, resourceAttributes: {verb: get, resource: secrets, namespace: $NAMESPACE}}`},
		invalid: []string{`spec: {user: nobody, resourceAttributes: {verb: get, namespace: other}}`, `spec: {user: nobody, nonResourceAttributes: {verb: get, path: /}}`},
	},

	"mutatingwebhookconfigurations.admissionregistration.k8s.io":   hooks,
	"validatingwebhookconfigurations.admissionregistration.k8s.io": hooks,
	"validatingadmissionpolicies.admissionregistration.k8s.io": {
		valid: []string{
			`spec: {matchConstraints: {resourceRules: ` + idleRules + `}, validations: [{expression: "true"}]}`,
			`spec: {matchConstraints: {resourceRules: ` + idleRules + `}, failurePolicy: Ignore, variables: [{name: a, expression: "1"}], validations: [{expression: "variables.a > 0", message: never}]}`,
		},
		invalid: []string{`spec: {matchConstraints: {resourceRules: ` + idleRules + `}, validations: [{expression: "1 +"}]}`, `spec: {validations: [{expression: "true"}]}`},

		controlled: true,
	},
	"validatingadmissionpolicybindings.admissionregistration.k8s.io": {
		valid:   []string{`spec: {policyName: missing, validationActions: [Deny]}`, `spec: {policyName: missing, validationActions: [Warn, Audit], matchResources: {resourceRules: ` + idleRules + `}}`},
		invalid: []string{`spec: {policyName: missing, validationActions: [Deny, Warn]}`, `spec: {validationActions: [Deny]}`},
	},
	"customresourcedefinitions.apiextensions.k8s.io": {
		valid:   []string{`spec: {` + crdNames + `, versions: [{` + crdV1 + `}}}]}`, `spec: {` + crdNames + `, versions: [{` + crdV1 + `, properties: {spec: {type: string, default: a}}}}, subresources: {status: {}}}]}`},
		invalid: []string{`spec: {` + crdNames + `, versions: [{` + crdV1 + `, properties: {spec: {}}}}}]}`, `spec: {` + crdNames + `, versions: [{name: v1, served: true, storage: true}]}`},
		suffix:  ".example.com", container: true, controlled: true,
	},
}
