package admission

import (
	"context"
	"crypto/sha256"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/server/internal/proxy/egress"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/lru"
	"github.com/warren-gateway/warren/tenancy/storage"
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
	Store     *storage.Store
	Directory *directory.Directory
	Webhooks  egress.Webhooks
	// Catalog knows the built-in kinds.
	Catalog *registry.Catalog
	// Structure says how the built-in kinds merge, and MetaModels how a custom one's metadata does.
	Structure  managedfields.TypeConverter
	MetaModels map[string]*spec.Schema
	RBAC       *authz.Authorizer
	Options    config.Admission
}

// Rules runs the policies and webhooks that tenants register. It reads them
// from the store for each request, so it keeps nothing for a workspace and is
// never behind. Only their compiled forms are cached, by content.
type Rules struct {
	Sources
	mutating, validating []stage
	converters           *lru.Cache[cachedConverter]
	structures           *lru.Cache[managedfields.TypeConverter]
}

// A stage returns how one kind of rule checks a request, or nil if the workspace has none.
type stage func(write) (check, error)

type check func(context.Context, admission.ObjectInterfaces) error

// NewRules returns the Rules of one server.
func NewRules(sources Sources) *Rules {
	boundQuantitiesInCEL()
	mutators, validators := mutatingWebhooks(), validatingWebhooks()
	return &Rules{
		Sources:    sources,
		converters: lru.New[cachedConverter](cacheBytes),
		structures: lru.New[managedfields.TypeConverter](cacheBytes),
		mutating:   []stage{mutatingPolicies().stage, mutators.own, mutators.providers},
		validating: []stage{validatingPolicies().stage, validators.own, validators.providers},
	}
}

// contentKey is the cache key of some messages, and their encoded size.
func contentKey[M storage.Message](messages ...M) (key string, size int, err error) {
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
