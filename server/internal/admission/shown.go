package admission

import (
	"slices"
	"strings"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
)

const (
	// providerPrefix keeps the audit annotations of a provider's webhooks apart
	// from those of the consumer's, which are numbered in the same way.
	providerPrefix = "provider."
	// inheritedPrefix does the same for an ancestor's policies, and goes on with its ID.
	inheritedPrefix = "inherited."
	// dispatcherDomain holds the audit annotations that the stock dispatchers write of their own accord.
	dispatcherDomain = "admission.k8s.io"
	// maxAnnotationBytes is what the stock dispatcher allows a policy, but not a webhook.
	maxAnnotationBytes = 10 << 10
)

// serverDomains hold the audit annotations that pass for the server's word.
var serverDomains = []string{"kcp.io", "k8s.io", "kubernetes.io", "warren.dev"}

// shown is a write as the rules of one workspace see it: its own, its provider's or an ancestor's.
type shown struct {
	admission.Attributes
	caller user.Info
	// prefix goes before the keys of audit annotations.
	prefix  string
	trusted bool
	// logger is set for webhooks, and names the workspace and object.
	logger klog.Logger
}

func (w write) shownTo(owner workspace) shown {
	s := shown{Attributes: w.Attributes, caller: authz.KnownIn(owner.id, w.GetUserInfo()), trusted: owner.Options.AdmissionTrustRules}
	if owner.above {
		s.prefix = inheritedPrefix + owner.id.String() + "."
	} else if owner.id != w.at.id {
		s.prefix = providerPrefix
	}
	return s
}

func (s shown) GetUserInfo() user.Info { return s.caller }

// GetResource presents a request to apis.kcp.dev as the same one to
// apis.kcp.io, so that even a rule with matchPolicy Exact meets it.
func (s shown) GetResource() schema.GroupVersionResource {
	resource := s.Attributes.GetResource()
	if resource.Group == "apis.kcp.dev" {
		return apisv1alpha1.SchemeGroupVersion.WithResource(resource.Resource)
	}
	return resource
}

func (s shown) GetKind() schema.GroupVersionKind {
	kind := s.Attributes.GetKind()
	if kind.Group == "apis.kcp.dev" {
		return apisv1alpha1.SchemeGroupVersion.WithKind(kind.Kind)
	}
	return kind
}

func (s shown) AddAnnotation(key, value string) error {
	return s.AddAnnotationWithLevel(key, value, audit.LevelMetadata)
}

// AddAnnotationWithLevel takes keys that start with a rule's name, which its author chose.
func (s shown) AddAnnotationWithLevel(key, value string, level audit.Level) error {
	if strings.HasPrefix(key, "failed-open.") && within(strings.Split(key, "/")[0], dispatcherDomain) { // the dispatcher's only sign of it
		s.logger.Error(nil, "An admission webhook failed, and the write goes on", "webhook", value)
	}
	if domain, name, _ := strings.Cut(key, "/"); !s.trusted && !within(domain, dispatcherDomain) {
		if strings.HasPrefix(domain, providerPrefix) || strings.HasPrefix(domain, inheritedPrefix) || slices.ContainsFunc(serverDomains, func(own string) bool { return within(domain, own) }) {
			key = asTenants(domain) + "/" + name
		}
		value = value[:min(len(value), maxAnnotationBytes)]
	}
	return s.Attributes.AddAnnotationWithLevel(s.prefix+key, value, level)
}

// ruleName is the name that a policy or webhook runs under. One in the dispatchers'
// domain must be changed beforehand, as its annotations could not be told from theirs.
func (r *Rules) ruleName(name string) string {
	if within(name, dispatcherDomain) && !r.Options.AdmissionTrustRules {
		return asTenants(name)
	}
	return name
}

func asTenants(name string) string { return "tenant." + name + ".rule" }

func within(name, domain string) bool { return name == domain || strings.HasSuffix(name, "."+domain) }
