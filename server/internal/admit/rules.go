package admit

import (
	"context"
	"crypto/sha256"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/warren-gateway/warren/server/internal/callout"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/directory"
	"github.com/warren-gateway/warren/tenancy/store"
	"github.com/warren-gateway/warren/tenancy/weighted"
)

// Each cache of compiled rules has this bound. An entry takes roughly a fixed
// amount for its CEL environments, plus a multiple of its encoded size.
const (
	cacheBytes        = 64 << 20
	bytesPerEntry     = 400 << 10
	growthOnCompiling = 30
	// A policy is mostly expressions, each of which takes some kilobytes however short it is.
	growthOfPolicies = 500
)

// exemptGroups pass no tenant's rules, so that a broken rule can always be
// removed, and whoever is to do that can still be authenticated and authorized.
var exemptGroups = []string{admissionregistrationv1.GroupName, authenticationv1.GroupName, authorizationv1.GroupName}

// Sources is what tenants' rules can consult.
type Sources struct {
	Store     *store.Store
	Directory *directory.Directory
	Network   callout.Network
	// Scheme knows the built-in kinds.
	Scheme *runtime.Scheme
	// Structure says how the built-in kinds merge, and MetaModels how a custom one's metadata does.
	Structure  managedfields.TypeConverter
	MetaModels map[string]*spec.Schema
	// Allows answers CEL's authorizer.
	Allows func(logicalcluster.Name, authorizer.Attributes) bool
}

// Rules runs the policies and webhooks that tenants register. It reads them
// from the store for each request, so it keeps nothing for a workspace and is
// never behind. Only their compiled forms are cached, by content.
type Rules struct {
	Sources
	mutating, validating []stage
	converters           *weighted.Cache[runtime.ObjectConvertor]
	structures           *weighted.Cache[managedfields.TypeConverter]
}

// A stage returns how one kind of rule checks a request, or nil if the workspace has none.
type stage func(workspace, admission.Attributes) (check, error)

type check func(context.Context, admission.Attributes, admission.ObjectInterfaces) error

// NewRules returns the Rules of one server.
func NewRules(sources Sources) *Rules {
	mutators, validators := mutatingWebhooks(), validatingWebhooks()
	return &Rules{
		Sources:    sources,
		converters: weighted.New[runtime.ObjectConvertor](cacheBytes),
		structures: weighted.New[managedfields.TypeConverter](cacheBytes),
		mutating:   []stage{mutatingPolicies().stage, mutators.own, mutators.providers},
		validating: []stage{validatingPolicies().stage, validators.own, validators.providers},
	}
}

// checks returns those of some stages that have work to do.
func (r *Rules) checks(ctx context.Context, stages []stage, request admission.Attributes) ([]check, error) {
	if slices.Contains(exemptGroups, request.GetResource().Group) {
		return nil, nil
	}
	var checks []check
	for _, prepare := range stages {
		found, err := prepare(workspace{r, tenancy.ClusterFrom(ctx)}, request)
		if err != nil {
			return nil, err
		}
		if found != nil {
			checks = append(checks, found)
		}
	}
	return checks, nil
}

// contentKey is the cache key of some messages, and their encoded size.
func contentKey[M store.Message](messages ...M) (key string, size int, err error) {
	digest := sha256.New()
	for _, message := range messages {
		content, err := message.Marshal()
		if err != nil {
			return "", 0, err
		}
		digest.Write(content)
		size += len(content)
	}
	return string(digest.Sum(nil)), size, nil
}

// inCurrentSpelling presents a request to apis.kcp.dev as the same one to
// apis.kcp.io, so that even a rule with matchPolicy Exact meets it.
func inCurrentSpelling(request admission.Attributes) admission.Attributes {
	if request.GetResource().Group == "apis.kcp.dev" {
		return respelled{request}
	}
	return request
}

type respelled struct{ admission.Attributes }

func (r respelled) GetResource() schema.GroupVersionResource {
	return apisv1alpha1.SchemeGroupVersion.WithResource(r.Attributes.GetResource().Resource)
}

func (r respelled) GetKind() schema.GroupVersionKind {
	return apisv1alpha1.SchemeGroupVersion.WithKind(r.Attributes.GetKind().Kind)
}
