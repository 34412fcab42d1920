package admission

import (
	"context"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// workspace is all that one workspace's rules can see, in the shapes that the
// stock dispatchers ask for. It holds no data.
type workspace struct {
	*Rules
	id     logicalcluster.Name
	unread *unread
	// above says that its rules are judging a write in one of its descendants.
	above bool
}

// Authorize answers CEL's authorizer from the workspace's RBAC and its providers' maximums.
func (w workspace) Authorize(_ context.Context, question authorizer.Attributes) (authorizer.Decision, string, error) {
	subject := authz.Recorded(authz.Describe(question.GetUser()))
	if authz.IsAccountName(subject.GetName()) && authz.Home(subject) == "" {
		// No caller is shown so. An expression named this account, and can only have meant its own workspace's.
		subject = &user.DefaultInfo{Name: subject.GetName(), Groups: subject.GetGroups(), Extra: map[string][]string{authz.HomeKey: {w.id.String()}}}
	}
	if cluster := w.Directory.Cluster(w.id); cluster != nil && w.unread.note(w.RBAC.Authorize(cluster, destination.AsRuled{Attributes: authz.AskedFor{Attributes: question, Subject: subject}})) == nil {
		return authorizer.DecisionAllow, "", nil
	}
	return authorizer.DecisionNoOpinion, "", nil
}

// provider returns the other workspace whose export gives this one a resource.
// A provider that has withdrawn the export has no more say.
func (w workspace) provider(resource schema.GroupResource) (workspace, bool) {
	source, _ := w.Directory.Cluster(w.id).Source(resource)
	if source.Binding == nil || source.Binding.Export.Cluster == w.id {
		return workspace{}, false
	}
	return workspace{Rules: w.Rules, id: source.Binding.Export.Cluster, unread: w.unread}, w.Directory.ExportOf(source) != nil
}

func (w workspace) namespaces() corelisters.NamespaceLister {
	return corelisters.NewNamespaceLister(namespaceIndex{at: w})
}

// onlyNamespace reads a write's namespace at once. A policy that is to ignore failures would pass a write if that failed later.
// A provider is shown no more of it than its selectors could tell.
func (w workspace) onlyNamespace(name string, forProvider bool) (corelisters.NamespaceLister, error) {
	index := namespaceIndex{at: w}
	if name != "" {
		if found, _, err := index.GetByKey(name); storage.IsUnavailable(err) {
			return nil, err
		} else if err == nil {
			index.known = found.(*corev1.Namespace)
		}
		if index.known != nil && forProvider {
			index.known = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: index.known.Labels}}
		}
	}
	return corelisters.NewNamespaceLister(index), nil
}

// namespaceIndex looks namespaces up in the store, which is all that admission asks of an index.
type namespaceIndex struct {
	cache.Indexer
	at    workspace
	known *corev1.Namespace
}

// GetByKey gives a namespace that has just gone as a bare one, because the
// library would otherwise ask a client for it. Storage refuses the write.
func (n namespaceIndex) GetByKey(name string) (any, bool, error) {
	if n.known != nil && n.known.Name == name {
		return n.known, true, nil
	}
	namespace, err := storage.Namespaces.Get(n.at.Store, n.at.id, "", name)
	if namespace == nil {
		namespace = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	return namespace, true, n.at.unread.note(err)
}

// idleInformer stands in for an informer where the library wants one. It never runs.
type idleInformer struct {
	cache.SharedIndexInformer
	index cache.Indexer
}

func (i idleInformer) GetIndexer() cache.Indexer { return i.index }

func (idleInformer) HasSynced() bool { return true }

func (idleInformer) SetTransform(cache.TransformFunc) error { return nil }

func (i idleInformer) AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return i, nil
}
