package registry

import (
	"context"
	goruntime "runtime"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/warren-gateway/warren/tenancy/status"
)

// patchFaults makes a built-in kind's bad patch a 400. All else that runs while a patch is
// applied, which is admission, fails with an API status, so an error without one is the patch's.
type patchFaults struct{ rest.UpdatedObjectInfo }

func (p patchFaults) UpdatedObject(ctx context.Context, old runtime.Object) (patched runtime.Object, err error) {
	defer func() {
		reason := recover()
		// A strategic merge compares the keys of a list's items, and Go has no type for this panic.
		if failure, ok := reason.(goruntime.Error); ok && strings.Contains(failure.Error(), "comparing uncomparable") {
			err = apierrors.NewBadRequest("the patch is malformed: the merge key of a list's item must be a string or a number")
		} else if reason != nil {
			panic(reason)
		}
	}()
	if patched, err = p.UpdatedObjectInfo.UpdatedObject(ctx, old); err != nil && !status.Is(err) {
		err = apierrors.NewBadRequest("the patch is malformed, or does not fit its schema: " + err.Error())
	}
	return patched, err
}

// unfitApply starts the untyped error with which the library refuses an apply to a custom resource.
// Its handler has no place for [patchFaults], and a conversion webhook's failure has no type either.
const unfitApply = "failed to create typed patch object"

// clarify improves the failures that reach no code of warren's before they are sent.
func clarify(failure *metav1.Status) {
	switch details := failure.Details; {
	case failure.Reason == metav1.StatusReasonUnknown && strings.HasPrefix(failure.Message, unfitApply):
		*failure = apierrors.NewBadRequest("the applied object does not fit its schema: " + failure.Message).ErrStatus
	case failure.Reason == metav1.StatusReasonInvalid && details != nil && details.Kind == "" && len(details.Causes) == 0:
		// The patch handler drops the reason why a JSON patch failed. Every other 422 names a kind or a cause.
		failure.Message += ": the JSON patch has a test that fails, a path that does not exist, an unknown op, or copies of more than 3 MiB"
	}
}
