package objectstore

import (
	"context"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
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
	storage  *Storage
	location location
	revision int64

	cluster logicalcluster.Name
	latest  consent
}

func (c *consentAt) in(ctx context.Context, cluster logicalcluster.Name) (consent, error) {
	if c.location.Filter == nil || cluster == c.cluster {
		return c.latest, nil
	}
	now := c.storage.Store.Bindings(cluster)
	c.cluster, c.latest = cluster, consent{now}
	if !c.location.enters(now) {
		return c.latest, nil
	}
	now, then, err := c.storage.Store.BindingsAt(ctx, cluster, c.revision)
	if c.latest[0] = now; !slices.Equal(now, then) {
		c.latest = append(c.latest, then)
	}
	return c.latest, err
}

// match returns the object in a record if a list or watch is to have it, or else nil.
func (s *Storage) match(t location, predicate apistorage.SelectionPredicate, record *storage.Record, by consent) (runtime.Object, error) {
	if record == nil || !t.covers(record.Key) || slices.ContainsFunc(by, func(bindings []*tenancy.Binding) bool { return !t.enters(bindings) }) {
		return nil, nil
	}
	object, damage := s.decode(record)
	if storage.IsUnreadable(damage) {
		object = s.standIn(record) // the error names it, and so is only for those who would have got it
	} else if damage != nil {
		return nil, damage
	}
	if slices.ContainsFunc(by, func(bindings []*tenancy.Binding) bool { return !t.shows(bindings, object) }) {
		return nil, nil
	}
	if selected, err := predicate.Matches(object); err != nil || !selected {
		return nil, err
	}
	if damage != nil {
		return nil, damage
	}
	return object, nil
}
