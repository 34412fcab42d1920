package objectstore

import (
	"context"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// consent is a workspace's bindings at one or more moments. A virtual workspace sees what all of them show.
type consent [][]*tenancy.Binding

// consentAt finds the consent for reading records as of a revision. A claim
// must have been accepted then, and must still be.
type consentAt struct {
	store    *storage.Store
	snapshot *storage.Snapshot
	location location
	revision int64

	cluster logicalcluster.Name
	latest  consent
}

func (c *consentAt) in(ctx context.Context, cluster logicalcluster.Name) (consent, error) {
	if c.location.Filter == nil || cluster == c.cluster {
		return c.latest, nil
	}
	now := c.snapshot.Index().Bindings(cluster)
	c.cluster, c.latest = cluster, consent{now}
	if !c.location.enters(now) {
		return c.latest, nil
	}
	then, err := c.store.BindingsAt(ctx, c.snapshot, cluster, c.revision)
	if !slices.Equal(now, then) {
		c.latest = append(c.latest, then)
	}
	return c.latest, err
}

// selection is what a list or watch is for.
type selection struct {
	location
	storage   *Storage
	predicate apistorage.SelectionPredicate
	// keeps says that what selectors look at is the same for every request, and can be kept with a record.
	keeps bool
}

func (s *Storage) selecting(ctx context.Context, t location, predicate apistorage.SelectionPredicate) selection {
	return selection{location: t, storage: s, predicate: predicate, keeps: answerFrom(ctx) != nil && !s.CallsWebhook}
}

// all reports whether it has every object in its range, which then need not be decoded to tell.
func (s *selection) all() bool { return s.Filter == nil && s.predicate.Empty() }

// reaches reports whether a record, which may be nil, is worth looking into.
func (s *selection) reaches(record *storage.Record, by consent) bool {
	return record != nil && s.covers(record.Key) && !slices.ContainsFunc(by, func(bindings []*tenancy.Binding) bool { return !s.enters(bindings) })
}

// attributes are what selectors look at.
type attributes struct {
	labels labels.Set
	fields fields.Set
}

func (s *selection) attributesOf(object runtime.Object) (found attributes, bytes int, err error) {
	if found.labels = object.(metav1.Object).GetLabels(); s.predicate.GetAttrs != nil {
		found.labels, found.fields, err = s.predicate.GetAttrs(object)
	}
	return found, sizeOfSet(found.labels) + sizeOfSet(found.fields), err
}

// match reports whether the selection has a record that it reaches. It returns the object too, if it had to
// decode that. A damaged record that would match gives an error, which names it, and so is for no one else.
func (s *selection) match(record *storage.Record, by consent) (matches bool, object runtime.Object, err error) {
	if s.all() {
		return true, nil, nil
	}
	if s.keeps && s.Filter == nil && record.Sound() {
		if s.predicate.Field == nil || s.predicate.Field.Empty() {
			if found, err := labelsOf(record); err == nil {
				return s.predicate.Label.Matches(found), nil, nil
			}
		} else if found, kept := storage.Kept[attributes](record, s.storage.form(attributesForm)); kept {
			return s.predicate.MatchesObjectAttributes(found.labels, found.fields), nil, nil
		}
	}
	return s.examine(record, by)
}

const attributesForm = "attributes"

// labelsOf needs no schema, as none can change them.
func labelsOf(record *storage.Record) (labels.Set, error) {
	return storage.Derive(record, storage.Form{Name: "labels"}, func() (labels.Set, int, error) {
		metadata, err := record.Metadata()
		if err != nil {
			return nil, 0, err
		}
		return metadata.Labels, sizeOfSet(metadata.Labels), nil
	})
}

func sizeOfSet(set map[string]string) int {
	const bytesPerMap, bytesPerEntry = 300, 50
	bytes := bytesPerMap
	for key, value := range set {
		bytes += bytesPerEntry + len(key) + len(value)
	}
	return bytes
}

// examine stands apart from match because its variables are on the heap.
func (s *selection) examine(record *storage.Record, by consent) (matches bool, object runtime.Object, err error) {
	decoded := func() (runtime.Object, error) {
		if object == nil && err == nil {
			if object, err = s.storage.decode(record); err != nil {
				object = nil
			}
		}
		return object, err
	}
	read := func() (attributes, int, error) {
		object, err := decoded()
		if err != nil {
			return attributes{}, 0, err
		}
		return s.attributesOf(object)
	}
	var found attributes
	if s.keeps {
		found, err = storage.Derive(record, s.storage.form(attributesForm), read)
	} else {
		found, _, err = read()
	}
	candidate := Candidate{Object: func() runtime.Object {
		if object, err := decoded(); err == nil {
			return object
		}
		return s.storage.standIn(record)
	}}
	if storage.IsUnreadable(err) {
		found, _, _ = s.attributesOf(candidate.Object()) // a stand-in that has none matches no selector
	} else if err != nil {
		return false, nil, err
	}
	candidate.Labels = found.labels
	matches = (s.predicate.Empty() || s.predicate.MatchesObjectAttributes(found.labels, found.fields)) &&
		(s.Filter == nil || !slices.ContainsFunc(by, func(bindings []*tenancy.Binding) bool { return !s.Filter.Shows(bindings, candidate) }))
	if !matches && storage.IsUnreadable(err) {
		return false, nil, nil
	}
	return matches && err == nil, object, err
}
