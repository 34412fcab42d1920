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

	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Kind describes a built-in kind that is stored as T. Only Resource and List
// are required. Wherever a function takes old, that is nil for a new object.
//
// A write passes Default, mutating admission, Resolve, Prepare, Validate,
// Check, validating admission and Commit, in that order. A dry run stops before Commit.
type Kind[T storage.Object] struct {
	Resource               schema.GroupVersionResource
	List                   runtime.Object
	Namespaced             bool
	ShortNames, Categories []string
	// Verbs are all verbs unless listed.
	Verbs []string
	// Equivalents are other groups and versions that serve the same objects.
	Equivalents []Equivalent

	// ValidName is the DNS subdomain rule unless set.
	ValidName apivalidation.ValidateNameFunc
	// BareFinalizers allows finalizers without a domain, as a custom resource does.
	BareFinalizers bool
	// Default fills in what a client left out: as the object is decoded, and after each patch and mutation.
	Default func(object T)
	// Resolve is Prepare for the fields that depend on other stored objects, which may fail to be read.
	Resolve func(ctx context.Context, object, old T) error
	// Prepare overwrites the fields that the server owns.
	Prepare func(ctx context.Context, object, old T)
	// Validate checks everything but the metadata.
	Validate func(ctx context.Context, object, old T) field.ErrorList
	// Warn returns warnings about an object that is valid.
	Warn func(ctx context.Context, object, old T) []string
	// Check and CheckDelete may refuse for reasons that lie outside the object.
	Check       func(ctx context.Context, object, old T) error
	CheckDelete func(ctx context.Context, object T) error
	// Authorized returns every field that Resolve, Prepare or Check accepts by the caller's
	// rights. No tenant's mutating rule may change one, as it would spend those rights.
	Authorized func(ctx context.Context, object T) Values
	// Commit completes the object and adds its companions to the transaction.
	// It also runs for subresources, and when a delete marks the object.
	Commit func(ctx context.Context, txn *storage.Txn, object, old T) error
	// Releases reports whether an update only takes back what the object granted. There is always room for that.
	Releases func(object, old T) bool

	// Controllers keep the kind's objects current.
	Controllers []controller.Controller
	// CheckBody may refuse the JSON of an object or patch before it is decoded.
	CheckBody func(document []byte) error
	// Confidential keeps the objects' values out of errors, logs and audit events.
	Confidential bool
	// Computed answers a get of these names, which no stored object can have.
	Computed map[string]func(ctx context.Context) (T, error)

	// Compute, if set, makes every object of a kind that is never stored, and can only be got and listed. It
	// gives them to take in the order of their names, until that returns false. Order sorts a page for people.
	Compute func(ctx context.Context, names Names, take func(T) bool) error
	Order   func(object T) string
	// Subresources with the name "status" make other writes keep T's Status field.
	Subresources []Subresource[T]
	// Proxied lists the subresource "proxy" in discovery. The gate serves it.
	Proxied bool
	// CountsGenerations raises metadata.generation when anything but metadata and status changes.
	CountsGenerations bool
	// CreateOnUpdate lets a PUT create; RequireVersion makes it need a resourceVersion.
	CreateOnUpdate, RequireVersion bool
	// ReturnsDeleted answers a delete with the object, and not with a Status.
	ReturnsDeleted bool
	// Container makes a delete only mark the object, for a controller to empty and remove.
	Container bool
	// Marked, if set, does to the answer of such a delete in a dry run what Commit would have.
	Marked func(object T)
	// TTL makes objects expire that long after their last write.
	TTL time.Duration

	// Fields are what a field selector can use besides the name and namespace.
	Fields func(object T) fields.Set
	// Columns stand between Name and Age in a table, or alone with OwnColumns.
	Columns    []Column[T]
	OwnColumns bool
}

// Values holds some fields of an object, by the names that a refusal gives them.
type Values map[string]any

// Subresource is a part of an object that is written on its own.
type Subresource[T storage.Object] struct {
	Name string
	// Take copies the part from the request's object into a copy of the stored one.
	Take func(into, from T)
	// Metadata names the fields of the metadata that are taken before that, out of [WritableMetadata].
	Metadata []string
	// Unowned keeps their writer from becoming their manager.
	Unowned  bool
	Validate func(ctx context.Context, object, old T) field.ErrorList
	Check    func(ctx context.Context, object, old T) error
}

// WritableMetadata are the fields that the subresources of Kubernetes' oldest kinds can write.
// There they can write owners too, by which the right to a status would be one to delete.
var WritableMetadata = []string{"annotations", "finalizers", "labels"}

// Column is one column of a kind's table.
type Column[T storage.Object] struct {
	Name string
	// Wide columns show only with kubectl's -o wide.
	Wide bool
	// Volatile says that it rests on more than the object, such as the time, so that no row can be kept.
	Volatile bool
	// Exactly one of Text and Count is set.
	Text  func(object T) string
	Count func(object T) int
}

// Equivalent is another group or version of a [Kind]. Make one with [Converted] or [Alias].
type Equivalent struct {
	GroupVersion schema.GroupVersion
	// ShortNames and Categories are this equivalent's own.
	ShortNames, Categories []string
	// Fields maps this equivalent's field selector labels to the Kind's.
	// If it is nil they are the same.
	Fields map[string]string

	object, list runtime.Object
	register     func(*runtime.Scheme) error
}

// Action describes a kind that is answered and never stored, such as a review.
type Action[T storage.Object] struct {
	Resource   schema.GroupVersionResource
	Namespaced bool
	// Subresource, if set, puts the action below Resource, which an earlier
	// [Kind] serves. GroupVersion is then that of T.
	Subresource  string
	GroupVersion schema.GroupVersion
	// Default, Prepare, Authorized and Confidential are as in a [Kind].
	Prepare      func(request T)
	Default      func(request T)
	Authorized   func(ctx context.Context, request T) Values
	Confidential bool
	// Answer gets the name in the URL, which only a subresource has. If it writes, it must heed [IsDryRun].
	Answer func(ctx context.Context, name string, request T) (T, error)
}
