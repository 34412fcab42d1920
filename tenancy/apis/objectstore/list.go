package objectstore

import (
	"cmp"
	"context"
	"reflect"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/warning"

	"github.com/warren-gateway/warren/tenancy/storage"
)

// etcdPageSize bounds one read of a past revision.
const etcdPageSize = 1000

// GetList reads the objects that match. The present comes from memory; a past
// revision, which is what a later page asks for, comes from etcd.
func (s *Storage) GetList(ctx context.Context, key string, options apistorage.ListOptions, list runtime.Object) error {
	t, err := s.locate(ctx, key, options.Recursive)
	if err != nil {
		return err
	}
	// A selector for one name is not recursive to the registry, but in the
	// wildcard it matches many objects, and so has pages like any list.
	options.Recursive = strings.HasSuffix(t.key, "/")
	exact, from, err := apistorage.ValidateListOptions(t.key, versioner, options)
	if err != nil {
		return err
	}
	if err := s.awaitVersion(ctx, options.ResourceVersion); err != nil {
		return err
	}

	keys := storage.Range{Prefix: t.key, From: from}
	found := &matches{storage: s, location: t, predicate: options.Predicate, encoded: answerFrom(ctx)}
	var page storage.Page
	if page.Records, page.Revision = s.Store.Scan(keys); exact != 0 && exact != page.Revision {
		page = storage.Page{Revision: exact, Remaining: 1}
	}
	var unread int64
	for {
		if unread, err = found.take(ctx, page); err != nil {
			return err
		}
		if unread += page.Remaining; unread == 0 || found.full() {
			break
		}
		if n := len(page.Records); n > 0 {
			keys.From = page.Records[n-1].Key + "\x00"
		}
		if page, err = s.Store.ScanAt(ctx, keys, page.Revision, etcdPageSize); err != nil {
			return offerInconsistentContinue(err, from, t.key)
		}
	}

	if found.unreadable != nil {
		warning.AddWarning(ctx, "", "objects are left out, because "+found.unreadable.Error())
	}

	var next string
	var remaining *int64
	if unread > 0 {
		if next, err = apistorage.EncodeContinue(found.lastKey+"\x00", t.key, page.Revision); err != nil {
			return err
		}
		// Through a virtual workspace, the count would tell of other tenants' objects.
		if options.Predicate.Empty() && t.Filter == nil && t.namespace == "" {
			remaining = &unread
		}
	}
	if err := setItems(list, found.objects); err != nil {
		return err
	}
	return versioner.UpdateList(list, uint64(page.Revision), next, remaining)
}

// offerInconsistentContinue adds to a 410 the token with which a client that
// can do without consistency reads on from the present.
func offerInconsistentContinue(err error, from, prefix string) error {
	if from == "" || !apierrors.IsResourceExpired(err) {
		return err
	}
	const latest = -1
	expired := apierrors.NewResourceExpired("the continue token is too old: list again, or use the token in this status to read the rest as it is now")
	if expired.ErrStatus.Continue, err = apistorage.EncodeContinue(from, prefix, latest); err != nil {
		return err
	}
	return expired
}

func setItems(list runtime.Object, objects []runtime.Object) error {
	pointer, err := meta.GetItemsPtr(list)
	if err != nil {
		return err
	}
	items := reflect.ValueOf(pointer).Elem()
	items.Set(reflect.MakeSlice(items.Type(), len(objects), len(objects)))
	for i, object := range objects {
		items.Index(i).Set(reflect.ValueOf(object).Elem())
	}
	return nil
}

// matches gathers the objects of one page.
type matches struct {
	storage   *Storage
	location  location
	predicate apistorage.SelectionPredicate
	// They go into encoded if that is set, and else into objects.
	encoded *answer
	objects []runtime.Object
	count   int64
	lastKey string
	// unreadable is why the first record that is left out had to be.
	unreadable error
}

func (m *matches) full() bool {
	return m.predicate.Limit > 0 && m.count >= m.predicate.Limit
}

// take adds records until the page is full, and returns how many it left.
func (m *matches) take(ctx context.Context, page storage.Page) (int64, error) {
	granted := consentAt{storage: m.storage, location: m.location, revision: page.Revision}
	for i, record := range page.Records {
		if m.full() {
			return int64(len(page.Records) - i), nil
		}
		by, err := granted.in(ctx, record.Cluster)
		if err = cmp.Or(err, ctx.Err()); err != nil { // a list that nobody waits for must not go on
			return 0, err
		}
		switch added, err := m.add(record, by); {
		case storage.IsUnreadable(err):
			m.unreadable = cmp.Or(m.unreadable, err)
		case err != nil:
			return 0, err
		case added:
			m.count, m.lastKey = m.count+1, record.Key
		}
	}
	return 0, nil
}

func (m *matches) add(record *storage.Record, by consent) (bool, error) {
	if m.encoded != nil && m.location.Filter == nil && m.predicate.Empty() && m.location.covers(record.Key) {
		return true, m.encoded.add(record, func() (runtime.Object, error) { return m.storage.decode(record) })
	}
	object, err := m.storage.match(m.location, m.predicate, record, by)
	switch {
	case object == nil:
		return false, err
	case m.encoded != nil:
		return true, m.encoded.add(record, func() (runtime.Object, error) { return object, nil })
	}
	m.objects = append(m.objects, object)
	return true, nil
}
