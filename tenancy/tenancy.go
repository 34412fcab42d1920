// Package tenancy decides which workspace a request belongs to.
//
// People use a path, such as root:acme. Storage uses a cluster ID, which is
// never reused, so a recreated workspace starts empty. The tenant prefix of a
// URL is read once, into an [Address]; nothing later searches a path for it.
// Neither parsing nor resolving an address grants anything.
//
// This package and those below it are not for use outside warren.
package tenancy

import (
	"context"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// Root is the ID, and the path, of the workspace that holds all others.
	Root logicalcluster.Name = "root"
	// Wildcard stands for every workspace in a list or watch.
	Wildcard logicalcluster.Name = "*"
	// PathAnnotation tells clients the path of an object's workspace.
	PathAnnotation = "kcp.io/path"
	// RequiredGroupsAnnotation on a LogicalCluster limits who may enter the workspace.
	RequiredGroupsAnnotation = "authorization.kcp.io/required-groups"
	// OlderInactiveAnnotation is what closed a workspace before kcp 0.32.
	OlderInactiveAnnotation = "internal.kcp.io/inactive"
	// ImportingAnnotation on an APIBinding hides its workspace's objects from the provider until they are whole.
	ImportingAnnotation = "apis.warren.dev/importing"
	// RolesAnnotation on an APIBinding adds its kinds to the roles view, edit and admin.
	RolesAnnotation = "apis.warren.dev/aggregate-to-roles"
	// MaxObjectsAnnotation on a LogicalCluster limits its objects.
	MaxObjectsAnnotation = "core.kcp.io/max-total-objects"
	// MaxObjectsInForce is the server's copy of that, which alone counts, because earlier releases let anyone write the other and gave it no effect.
	MaxObjectsInForce = "core.warren.dev/max-total-objects-in-force"
)

// RuleGroup is the name that rules know an API group by, so that the older
// name of kcp's group bypasses none.
func RuleGroup(group string) string {
	if group == "apis.kcp.dev" {
		return "apis.kcp.io"
	}
	return group
}

// ExportID names an APIExport for good, wherever its workspace's path leads later.
type ExportID struct {
	Cluster logicalcluster.Name
	Name    string
}

// Binding is what one APIBinding has agreed between a consumer and an export.
// It never changes once shared.
type Binding struct {
	Name      string
	Export    ExportID
	Resources []BoundResource
	Actions   []BoundAction
	Deleting  bool
	// Importing says that the provider is to see no objects yet.
	Importing bool
	// InRoles says that the roles view, edit and admin cover its kinds.
	InRoles bool
	// Claims are those that the export asks for and the consumer accepted.
	Claims []apisv1alpha2.ScopedPermissionClaim
}

// BoundResource is one exported resource that a consumer serves.
type BoundResource struct {
	schema.GroupResource
	Identity  string
	SchemaUID types.UID
	// Catalogue says that the objects are the provider's, so that the consumer stores none.
	Catalogue bool
	// Mixed says that objects may be stored in several versions.
	Mixed bool
}

// BoundAction is a subresource of a bound resource, which the provider's own server answers.
type BoundAction struct {
	Of        schema.GroupResource
	Name      string
	SchemaUID types.UID
}

// SplitAction takes apart <resource>/<action>. The action is empty for a plain resource.
func SplitAction(name schema.GroupResource) (of schema.GroupResource, action string) {
	of.Group = name.Group
	of.Resource, action, _ = strings.Cut(name.Resource, "/")
	return of, action
}

type contextKey int

const (
	addressKey contextKey = iota
	clusterKey
)

// WithAddress records where a request was sent.
func WithAddress(ctx context.Context, address Address) context.Context {
	return context.WithValue(ctx, addressKey, address)
}

// AddressFrom returns where a request was sent.
func AddressFrom(ctx context.Context) Address {
	address, _ := ctx.Value(addressKey).(Address)
	return address
}

// WithCluster records the workspace that a request acts in, or [Wildcard].
func WithCluster(ctx context.Context, cluster logicalcluster.Name) context.Context {
	return context.WithValue(ctx, clusterKey, cluster)
}

// ClusterFrom returns the workspace that a request acts in. It is empty when
// the address led to none, and storage refuses such a request.
func ClusterFrom(ctx context.Context) logicalcluster.Name {
	cluster, _ := ctx.Value(clusterKey).(logicalcluster.Name)
	return cluster
}

// Annotate sets one annotation, or removes it if the value is empty.
func Annotate(object metav1.Object, key, value string) {
	annotations := object.GetAnnotations()
	if annotations[key] == value && value != "" {
		return
	}
	if value == "" {
		delete(annotations, key)
	} else if annotations == nil {
		annotations = map[string]string{key: value}
	} else {
		annotations[key] = value
	}
	object.SetAnnotations(annotations)
}

// WarnOfFlag returns the warning for an annotation that only "true" turns on, if it has another value than that or "false".
func WarnOfFlag(object metav1.Object, key string) []string {
	if value, set := object.GetAnnotations()[key]; set && value != "true" && value != "false" {
		return []string{"the annotation " + key + ` has no effect: its value is not "true"`}
	}
	return nil
}
