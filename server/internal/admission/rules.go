package admission

import (
	"context"
	"crypto/sha256"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/server/internal/kinds/admissionregistration"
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

// exemptGroups pass none of a workspace's own rules, so that a broken rule can always be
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
	inherited            stage
	converters           *lru.Cache[cachedConverter]
	schemas              *lru.Cache[paramSchema]
	structures           *lru.Cache[managedfields.TypeConverter]
}

// A stage returns how one kind of rule checks a request, or nil if the workspace has none.
type stage func(write) (check, error)

type check func(context.Context, admission.ObjectInterfaces) error

// NewRules returns the Rules of one server.
func NewRules(sources Sources) *Rules {
	boundQuantitiesInCEL()
	mutators, validators := mutatingWebhooks(), validatingWebhooks()
	mutations, validations := mutatingPolicies(), validatingPolicies()
	return &Rules{
		Sources:    sources,
		converters: lru.New[cachedConverter](cacheBytes),
		schemas:    lru.New[paramSchema](cacheBytes),
		structures: lru.New[managedfields.TypeConverter](cacheBytes),
		inherited:  inherited(validations),
		mutating:   []stage{mutations.own, mutations.providers, mutators.own, mutators.providers},
		validating: []stage{inherited(validations), validations.own, validations.providers, validators.own, validators.providers},
	}
}

// OverDeletes returns the prefixes of the rules that may have a say in a delete, or none if the workspace, its ancestors and its provider have no such rule.
func (r *Rules) OverDeletes(cluster logicalcluster.Name, resource schema.GroupResource) (prefixes []string) {
	owners := []logicalcluster.Name{cluster}
	if provider, ok := (workspace{Rules: r, id: cluster}).provider(resource); ok {
		owners = append(owners, provider.id)
	}
	for _, owner := range owners {
		for _, rules := range []storage.Collection{
			admissionregistration.ValidatingPolicies.Collection, admissionregistration.ValidatingBindings.Collection,
			admissionregistration.ValidatingWebhooks.Collection, admissionregistration.MutatingWebhooks.Collection,
		} {
			prefixes = append(prefixes, rules.Prefix(owner, ""))
		}
	}
	for _, ancestor := range r.Directory.Lineage(cluster).Ancestors() {
		if ancestor.PassesRules() {
			prefixes = append(prefixes, storage.Policies.Prefix(ancestor.ID, ""), storage.PolicyBindings.Prefix(ancestor.ID, ""))
		}
	}
	snapshot := r.Store.Snapshot()
	if slices.Contains(exemptGroups, resource.Group) || !slices.ContainsFunc(prefixes, func(prefix string) bool { return snapshot.Count(storage.Range{Prefix: prefix}) > 0 }) {
		return nil
	}
	return prefixes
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
