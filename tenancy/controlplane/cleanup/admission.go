package cleanup

import (
	"context"
	"errors"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy/apis/controller"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Admission puts the garbage collector's deletes to tenants' policies and webhooks, so that those can protect an object.
type Admission interface {
	// RulesOver returns the prefixes of the rules that may have a say in deleting an object, or none if there is no such rule.
	RulesOver(place storage.Place) (prefixes []string)
	// Delete deletes an object as a client would.
	Delete(ctx context.Context, place storage.Place, options metav1.DeleteOptions) error
}

// guarded is garbage that only [Admission] can delete.
type guarded struct {
	*object
	foreground bool
}

// rulesOver leaves out those of a workspace that is being deleted.
func (c *collector) rulesOver(place storage.Place) []string {
	if cluster := c.directory.Cluster(place.Cluster); cluster == nil || cluster.Deleting {
		return nil
	}
	return c.admission.RulesOver(place)
}

// deleteGuarded may wait for a webhook, so it is only for the turn of the object's own key.
func (c *collector) deleteGuarded(ctx context.Context, garbage guarded, await controller.Await) error {
	for _, prefix := range c.rulesOver(garbage.place) {
		await(prefix)
	}
	options := metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &garbage.UID, ResourceVersion: new(strconv.FormatInt(garbage.record.Revision, 10))},
	}
	switch {
	case garbage.foreground:
		options.PropagationPolicy = new(metav1.DeletePropagationForeground)
	case len(garbage.Finalizers) == 0: // or else they say how
		options.PropagationPolicy = new(metav1.DeletePropagationBackground)
	}
	switch err := c.admission.Delete(ctx, garbage.place, options); {
	case err == nil, apierrors.IsNotFound(err) && c.store.Get(garbage.record.Key) == nil:
		return nil
	case errors.As(err, new(*apierrors.StatusError)):
		return controller.Refused{Cause: err}
	default:
		return err
	}
}

// handOver gives each a turn of its own, so that one that is refused holds up no other.
func handOver(ctx context.Context, garbage []guarded) {
	for _, item := range garbage {
		controller.Also(ctx, item.record.Key)
	}
}
