package objectstore

import (
	"bytes"
	"io"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// whole is the answer to a get, as plain JSON.
type whole struct {
	// kind opens a built-in object, which names that only outside a list. It takes the place of the item's brace.
	kind []byte
	*item
}

const bytesPerWhole = 100

func wholeForm(maker string, info *request.RequestInfo) storage.Form {
	return storage.Form{Maker: maker, Name: info.APIGroup + "/" + info.APIVersion}
}

func (o whole) writeTo(to io.Writer) error {
	head, own := o.head, o.own
	if o.kind != nil && len(head) > 0 {
		head = head[1:]
	} else if o.kind != nil {
		own = own[1:]
	}
	return writeAll(to, o.kind, head, own, o.tail, []byte("\n"))
}

func (a *answer) sendObject(r *http.Request) {
	object := whole{item: a.first[0].item}
	if opening := append(object.head[:min(len(object.head), 16):min(len(object.head), 16)], object.own[:min(len(object.own), 16)]...); bytes.HasPrefix(opening, []byte(`{"metadata":`)) {
		object.kind, _, _ = bytes.Cut(a.frame, []byte(`"metadata":`))
		object.kind = bytes.Clone(object.kind)
	}
	short := object.size() < freeBytes/growthOfJSON
	if info, _ := request.RequestInfoFrom(r.Context()); short && a.Header().Get("Warning") == "" && a.first[0].record.InMemory() {
		_, _ = storage.Derive(a.first[0].record, wholeForm(a.storage.Maker, info), func() (whole, int, error) { return object, bytesPerWhole, nil }) // or it is not kept
	}
	respond(a.ResponseWriter, r, len(a.frame)+object.size() < compressedFrom, object.writeTo)
}

// IsPlainGet reports whether a request asks for one object, with no option.
func IsPlainGet(r *http.Request, info *request.RequestInfo) bool {
	return info.IsResourceRequest && r.Method == http.MethodGet && info.Verb == "get" && info.Subresource == "" && r.URL.RawQuery == ""
}

// ServeKept answers a plain get as the last one for that object was answered, if nothing has changed since. That
// needs no handler, and so no compiled schema. maker is that of the [Storage] which would otherwise be asked.
func ServeKept(w http.ResponseWriter, r *http.Request, store *storage.Store, maker string) (served bool) {
	ctx := r.Context()
	info, _ := request.RequestInfoFrom(ctx)
	subset := SubsetFrom(ctx)
	if !IsPlainGet(r, info) || !isPlainJSON(r.Header.Get("Accept")) || subset.Filter != nil || subset.Holder != "" || subset.Picks != nil ||
		audit.AuditContextFrom(ctx).GetEventLevel() == auditapi.LevelRequestResponse {
		return false
	}
	namespace := info.Namespace
	if subset.Collection == storage.Namespaces.Collection { // which count as being inside themselves
		namespace = ""
	}
	record := store.For(ctx).Snapshot().Get(subset.Collection.Key(tenancy.ClusterFrom(ctx), namespace, info.Name))
	if record == nil {
		return false
	}
	object, kept := storage.Kept[whole](record, wholeForm(maker, info))
	if !kept || isPretty(r) {
		return false
	}
	storage.Unpin(ctx)
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	respond(w, r, true, object.writeTo)
	return true
}
