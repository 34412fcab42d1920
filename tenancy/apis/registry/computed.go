package registry

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// maxComputedBytes bounds one computed list, which is not streamed.
const maxComputedBytes = 32 << 20

// Names are those from one onwards, and up to another unless that is empty.
type Names struct{ From, Through string }

// Holds reports whether a name is among them.
func (n Names) Holds(name string) bool {
	return name >= n.From && (n.Through == "" || name <= n.Through)
}

// computedStore answers gets and lists from a Kind's Compute. The gate lets no other verb through.
type computedStore[T storage.Object] struct {
	rest.StandardStorage
	kind  *Kind[T]
	store *storage.Store
}

func (s computedStore[T]) compute(ctx context.Context, names Names, take func(T) bool) error {
	if tenancy.AddressFrom(ctx).Service != tenancy.WorkspaceService {
		return status.Unsupported("%s are served only at a workspace's own URL", s.kind.Resource.Resource)
	}
	return s.kind.Compute(ctx, names, func(object T) bool {
		tenancy.Annotate(object, logicalcluster.AnnotationKey, tenancy.ClusterFrom(ctx).String())
		return take(object)
	})
}

func (s computedStore[T]) Get(ctx context.Context, name string, _ *metav1.GetOptions) (found runtime.Object, err error) {
	err = s.compute(ctx, Names{From: name, Through: name}, func(object T) bool {
		found = object
		return false
	})
	if err == nil && found == nil {
		err = apierrors.NewNotFound(s.kind.Resource.GroupResource(), name)
	}
	return found, err
}

// List gives each page as things are when it is read. Its token holds only the last name that the caller has been shown.
func (s computedStore[T]) List(ctx context.Context, options *metainternalversion.ListOptions) (runtime.Object, error) {
	from, err := base64.RawURLEncoding.DecodeString(options.Continue)
	if err != nil {
		return nil, apierrors.NewBadRequest("the continue token is malformed; list again")
	}
	selected := apistorage.SelectionPredicate{Label: labels.Everything(), Field: fields.Everything(), GetAttrs: s.kind.attributes}
	if options.LabelSelector != nil {
		selected.Label = options.LabelSelector
	}
	if options.FieldSelector != nil {
		selected.Field = options.FieldSelector
	}
	list := s.kind.List.DeepCopyObject()
	list.(metav1.ListInterface).SetResourceVersion(strconv.FormatInt(s.store.For(ctx).Snapshot().Revision(), 10))
	var items []runtime.Object
	var size int
	var refusal error
	err = s.compute(ctx, Names{From: string(from)}, func(object T) bool {
		if matches, _ := selected.Matches(object); !matches { // it has metadata, and so attributes
			return true
		}
		if options.Limit > 0 && (int64(len(items)) == options.Limit || size > maxComputedBytes) {
			list.(metav1.ListInterface).SetContinue(base64.RawURLEncoding.EncodeToString([]byte(items[len(items)-1].(T).GetName() + "\x00")))
			return false
		}
		if size > maxComputedBytes {
			refusal = apierrors.NewRequestEntityTooLargeError("the list is too long for one answer; ask for pages, with a limit")
			return false
		}
		encoded, _ := json.Marshal(object) // the server has made it, of text
		items, size = append(items, object), size+len(encoded)
		refusal = objectstore.HoldFor(ctx, size)
		return refusal == nil
	})
	if err := cmp.Or(err, refusal); err != nil {
		return nil, err
	}
	if order := s.kind.Order; order != nil {
		slices.SortFunc(items, func(a, b runtime.Object) int { return cmp.Compare(order(a.(T)), order(b.(T))) })
	}
	return list, meta.SetList(list, items)
}
