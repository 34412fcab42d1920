// Package registry turns short descriptions of the built-in kinds into stock
// registries and handlers, one of each for all workspaces.
//
// It is not for use outside warren.
package registry

import (
	"context"
	"time"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy/store"
)

// Kind describes a built-in kind that is stored as T. Only Resource and List
// are required. Wherever a function takes old, that is nil for a new object.
//
// A write passes Default, mutating admission, Prepare, Validate, Admit,
// validating admission and Commit, in that order. A dry run stops before Commit.
// A field that Prepare or Admit accepts by the caller's rights must be listed in
// package admit's authorizedFields, or a tenant's rule could rewrite it first.
type Kind[T store.Object] struct {
	Resource               schema.GroupVersionResource
	List                   runtime.Object
	Namespaced             bool
	ShortNames, Categories []string
	// Verbs are all verbs unless listed.
	Verbs []string
	// Spellings are other groups and versions that serve the same objects.
	Spellings []Spelling

	// ValidName is the DNS subdomain rule unless set.
	ValidName apivalidation.ValidateNameFunc
	// BareFinalizers allows finalizers without a domain, as a custom resource does.
	BareFinalizers bool
	// Default fills in what a client left out, as the object is decoded.
	Default func(object T)
	// Prepare overwrites the fields that the server owns.
	Prepare func(ctx context.Context, object, old T)
	// Validate checks everything but the metadata.
	Validate func(ctx context.Context, object, old T) field.ErrorList
	// Warn returns warnings about an object that is valid.
	Warn func(ctx context.Context, object, old T) []string
	// Admit and AdmitDelete may refuse for reasons that lie outside the object.
	Admit       func(ctx context.Context, object, old T) error
	AdmitDelete func(ctx context.Context, object T) error
	// Commit completes the object and adds its companions to the transaction.
	// It also runs for subresources, and when a delete marks the object.
	Commit func(ctx context.Context, txn *store.Txn, object, old T) error
	// Releases reports whether an update only takes back what the object granted. There is always room for that.
	Releases func(object, old T) bool

	// Computed answers a get of these names, which no stored object can have.
	Computed map[string]func(ctx context.Context) (T, error)

	// Subresources with the name "status" make other writes keep T's Status field.
	Subresources []Subresource[T]
	// Proxied lists the subresource "proxy" in discovery. The gate serves it.
	Proxied bool
	// CountsGenerations raises metadata.generation when anything but metadata and status changes.
	CountsGenerations bool
	// CreateOnUpdate lets a PUT create; RequireVersion makes it need a resourceVersion.
	CreateOnUpdate, RequireVersion bool
	// Container makes a delete only mark the object, for a controller to empty and remove.
	Container bool
	// TTL makes objects expire that long after their last write.
	TTL time.Duration

	// Fields are what a field selector can use besides the name and namespace.
	Fields func(object T) fields.Set
	// Columns stand between Name and Age in a table, or alone with OwnColumns.
	Columns    []Column[T]
	OwnColumns bool
}

// Subresource is a part of an object that is written on its own.
type Subresource[T store.Object] struct {
	Name string
	// Take copies the part from the request's object into a copy of the stored one.
	Take     func(into, from T)
	Validate func(ctx context.Context, object, old T) field.ErrorList
	Admit    func(ctx context.Context, object, old T) error
}

// Column is one column of a kind's table.
type Column[T store.Object] struct {
	Name string
	// Wide columns show only with kubectl's -o wide.
	Wide bool
	// Exactly one of Text and Count is set.
	Text  func(object T) string
	Count func(object T) int
}

// Spelling is another group or version of a [Kind]. Make one with [Spell] or [Alias].
type Spelling struct {
	GroupVersion schema.GroupVersion
	// ShortNames and Categories are this spelling's own.
	ShortNames, Categories []string
	// Fields maps this spelling's field selector labels to the Kind's.
	// If it is nil they are the same.
	Fields map[string]string

	object, list runtime.Object
	register     func(*runtime.Scheme) error
}

// Action describes a kind that is answered and never stored, such as a review.
type Action[T store.Object] struct {
	Resource   schema.GroupVersionResource
	Namespaced bool
	// Subresource, if set, puts the action below Resource, which an earlier
	// [Kind] serves. GroupVersion is then that of T.
	Subresource  string
	GroupVersion schema.GroupVersion
	// Answer gets the name in the URL, which only a subresource has.
	Answer func(ctx context.Context, name string, request T) (T, error)
}
