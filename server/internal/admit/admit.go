// Package admit is the admission of every write, built in or custom. It is
// shared by all workspaces, and takes the workspace from the request's context.
package admit

import (
	"context"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/scoped"
	"github.com/warren-gateway/warren/tenancy/store"
)

// Chain is the admission of one server.
type Chain struct {
	Store *store.Store
}

var (
	_ admission.MutationInterface   = Chain{}
	_ admission.ValidationInterface = Chain{}
)

// Handles is true of every operation.
func (Chain) Handles(admission.Operation) bool { return true }

// Admit names the workspace on the object, over whatever the client put there.
func (Chain) Admit(ctx context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	if object, ok := request.GetObject().(metav1.Object); ok {
		tenancy.Annotate(object, logicalcluster.AnnotationKey, tenancy.ClusterFrom(ctx).String())
	}
	return nil
}

// Validate gives a dry run the refusals that storage gives a real create.
func (c Chain) Validate(ctx context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	object, ok := request.GetObject().(metav1.Object)
	if !ok || !request.IsDryRun() || request.GetOperation() != admission.Create {
		return nil
	}
	scope := scoped.ScopeFrom(ctx)
	return scope.GuardCreate(c.Store.Begin(), store.Place{
		Collection: scope.Collection, Cluster: tenancy.ClusterFrom(ctx), Namespace: object.GetNamespace(), Name: object.GetName(),
	})
}
