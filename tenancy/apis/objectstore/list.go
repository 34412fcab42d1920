package objectstore

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"reflect"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/warning"

	"github.com/warren-gateway/warren/tenancy/storage"
)

const (
	// chunkBytes is about as much of a list as is decoded at once. A longer one is streamed.
	chunkBytes = 2 << 20
	// bytesPerItem is what an item of a list costs in memory besides its value, and bytesPerRecord one that waits to be streamed.
	bytesPerItem, bytesPerRecord = 200, 16
	// recordsAtOnce are looked at together, so that their values can be read together.
	recordsAtOnce = 256
)

// GetList reads the objects that match.
func (s *Storage) GetList(ctx context.Context, key string, options apistorage.ListOptions, list runtime.Object) error {
	if chunk, ok := ctx.Value(chunkKey{}).([]runtime.Object); ok {
		return setItems(list, chunk)
	}
	t, err := s.locate(ctx, key, options.Recursive)
	if err != nil {
		return err
	}
	// A selector for one name is not recursive to the registry, but in the
	// wildcard it matches many objects, and so has pages like any list.
	options.Recursive = strings.HasSuffix(t.key, "/")
	exact, from, err := apistorage.ValidateListOptions(t.key, versioner, options)
	if err = cmp.Or(err, t.checkSince(exact)); err != nil {
		return err
	}
	snapshot, err := s.snapshotFor(ctx, options.ResourceVersion)
	if err != nil {
		return err
	}
	if t.Picks != nil {
		return s.listPicked(ctx, snapshot, t, options.Predicate, list)
	}
	found := &page{selection: s.selecting(ctx, t, options.Predicate), answer: answerFrom(ctx)}
	keys := storage.Range{Prefix: t.key, From: from}
	asked := time.Now()
	if err := hold(ctx, found.weigh(snapshot, keys)); err != nil {
		return err
	}
	if time.Since(asked) > time.Second || exact > snapshot.Revision() { // it has waited for memory
		snapshot = s.Store.Snapshot()
	}
	revision := cmp.Or(exact, snapshot.Revision())
	listing := s.Store.List(snapshot, t.interest(), keys, revision)
	more, err := found.fill(ctx, listing.Records(ctx), &consentAt{store: s.Store, snapshot: snapshot, location: t, revision: revision})
	if errors.Is(err, storage.ErrReplaced) && exact == 0 && revision < s.Store.Revision() {
		return s.GetList(ctx, key, options, list)
	}
	if err != nil {
		return offerInconsistentContinue(err, from, t.key)
	}
	if found.unreadable != nil {
		warning.AddWarning(ctx, "", "objects are left out, because "+found.unreadable.Error())
	}
	var next string
	var remaining *int64
	if more {
		after := found.records[len(found.records)-1].Key + "\x00"
		if next, err = apistorage.EncodeContinue(after, t.key, revision); err != nil {
			return err
		}
		// Through a virtual workspace, the count would tell of other tenants' objects.
		if count, known := listing.CountFrom(after); known && found.all() && t.namespace == "" {
			remaining = new(int64(count))
		}
	}
	objects := found.items()
	for _, object := range objects {
		t.adopt(ctx, object)
	}
	if err := setItems(list, objects); err != nil {
		return err
	}
	return versioner.UpdateList(list, uint64(revision), next, remaining)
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

// page gathers the objects of one list.
type page struct {
	selection
	answer *answer
	// weighed is about how many records there are to look at.
	weighed int

	records []*storage.Record
	// The first chunk of them is read at once, so that a short list fails before it begins.
	first []listed
	bytes int
	// unreadable is why the first record that is left out had to be.
	unreadable error
}

// weigh says about how much memory the list will take.
func (p *page) weigh(snapshot *storage.Snapshot, keys storage.Range) int {
	var bytes int
	for record := range snapshot.Scan(keys) {
		bytes, p.weighed = bytes+p.storage.sizeOf(record)+bytesPerItem, p.weighed+1
		if bytes > chunkBytes && p.answer != nil { // or else it is not streamed
			return bytes*p.growth() + snapshot.Count(keys)*bytesPerRecord
		}
		if int64(p.weighed) == p.predicate.Limit && p.all() {
			break
		}
	}
	return bytes * p.growth()
}

func (p *page) growth() int {
	if p.answer.wantsJSON() {
		return growthOfJSON
	}
	return growthOnDecoding
}

// fill takes records until the page is full, and reports whether it left any.
func (p *page) fill(ctx context.Context, records iter.Seq2[*storage.Record, error], granted *consentAt) (more bool, err error) {
	batch, consents := make([]*storage.Record, 0, min(p.weighed, recordsAtOnce)), make([]consent, 0, min(p.weighed, recordsAtOnce))
	if p.all() {
		p.records, p.first = make([]*storage.Record, 0, cap(batch)), make([]listed, 0, cap(batch))
	}
	// With a limit, no more are read than could be needed.
	room := func() int {
		if p.predicate.Limit > 0 {
			return int(min(p.predicate.Limit-int64(len(p.records)), recordsAtOnce))
		}
		return recordsAtOnce
	}
	flush := func() error {
		read := slices.Values(batch)
		if !p.all() || !p.streams() {
			read = storage.Prefetched(batch)
		}
		var i int
		for record := range read {
			if err := p.add(record, consents[i]); storage.IsUnreadable(err) {
				p.unreadable = cmp.Or(p.unreadable, err)
			} else if err = cmp.Or(err, ctx.Err()); err != nil { // a list that nobody waits for must not go on
				return err
			}
			i++
		}
		batch, consents = batch[:0], consents[:0]
		return nil
	}
	for record, err := range records {
		if err != nil {
			return false, err
		}
		if p.predicate.Limit > 0 && int64(len(p.records)) == p.predicate.Limit {
			return true, nil
		}
		by, err := granted.in(ctx, record.Cluster)
		if err == nil && p.reaches(record, by) {
			if batch, consents = append(batch, record), append(consents, by); len(batch) >= room() {
				err = flush()
			}
		}
		if err != nil {
			return false, err
		}
	}
	return false, flush()
}

// streams reports whether further records are left to be read as they are sent.
func (p *page) streams() bool { return p.answer != nil && p.bytes > chunkBytes }

func (p *page) add(record *storage.Record, by consent) error {
	matches, object, err := p.match(record, by)
	switch {
	case !matches:
		return err
	case p.streams() && !record.Unreadable():
	default:
		next, err := p.storage.prepare(p.answer, record, object)
		if err != nil {
			return err
		}
		if !p.streams() {
			p.first = append(p.first, next)
		}
	}
	p.records, p.bytes = append(p.records, record), p.bytes+p.storage.sizeOf(record)+bytesPerItem
	return nil
}

// items returns what the stock handler is to see, and leaves the rest for the answer to send.
func (p *page) items() (objects []runtime.Object) {
	rest := p.records[len(p.first):]
	if _, keeps := p.answer.formIn(p.storage); p.answer != nil && p.answer.verb != "deletecollection" && (keeps || len(rest) > 0) {
		p.answer.storage, p.answer.first, p.answer.rest = p.storage, p.first, rest
		return nil
	}
	for _, next := range p.first {
		objects = append(objects, next.object)
	}
	for _, record := range rest { // of a deletecollection, which needs only names, and answers with what it got
		object, place := p.storage.New(), storage.PlaceOf(record.Key)
		object.(metav1.Object).SetNamespace(place.Namespace)
		object.(metav1.Object).SetName(place.Name)
		objects = append(objects, object)
	}
	return objects
}
