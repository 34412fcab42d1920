package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/cel/mutation"
	"k8s.io/apiserver/pkg/cel/mutation/dynamic"

	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/bounds"
)

// maxPatchSteps is what the stock handler allows a client's JSON patch.
const maxPatchSteps = 10_000

var errTooLarge = fmt.Errorf("it is larger than the limit of %d bytes", registry.MaxBodyBytes)

// checkPatch comes before the JSON patch library sees what a rule made.
func checkPatch(patch []byte) error {
	if err := bounds.CheckJSONPatch(patch); err != nil {
		return fmt.Errorf("the patch is refused: %w", err)
	}
	var steps []struct{}
	if _ = json.Unmarshal(patch, &steps); len(steps) > maxPatchSteps { // the library describes a malformed one
		return fmt.Errorf("the patch has more than %d operations", maxPatchSteps)
	}
	return nil
}

// checkedResults checks what a mutation's expression gives, before it is written out and applied.
type checkedResults struct{ cel.MutatingEvaluator }

func (c checkedResults) ForInput(ctx context.Context, write *admission.VersionedAttributes, request *admissionv1.AdmissionRequest,
	variables cel.OptionalVariableBindings, namespace *corev1.Namespace, budget int64,
) (cel.EvaluationResult, int64, error) {
	result, left, err := c.MutatingEvaluator.ForInput(ctx, write, request, variables, namespace, budget)
	if err != nil || result.Error != nil {
		return result, left, err
	}
	walk := resultWalk{room: registry.MaxBodyBytes}
	if err := walk.visit(result.EvalResult, 0); err != nil {
		return result, left, fmt.Errorf("the result of a mutation is refused: %w", err)
	}
	steps, _ := json.Marshal(walk.steps) // strings always encode
	return result, left, checkPatch(steps)
}

// resultWalk measures a value as it would be written out. In CEL its parts can
// be shared, so a short and cheap expression can stand for terabytes.
type resultWalk struct {
	room int
	// steps are the operations of a JSON patch, without their values.
	steps []map[string]string
}

func (w *resultWalk) visit(value ref.Val, depth int) error {
	if depth > bounds.MaxDepth {
		return bounds.ErrTooDeep
	}
	var err error
	w.room -= len(`""`)
	switch value := value.(type) {
	case types.String:
		w.room -= len(value)
	case types.Bytes:
		w.room -= len(value)
	case *types.Optional:
		if value.HasValue() {
			err = w.visit(value.GetValue(), depth+1)
		}
	case *mutation.JSONPatchVal:
		step := map[string]string{"path": value.Path}
		if value.From != "" {
			step["from"] = value.From
		}
		w.steps, w.room = append(w.steps, step), w.room-len(value.Op)-len(value.Path)-len(value.From)
		err = w.visit(value.Val, depth+1)
	case *dynamic.ObjectVal:
		err = w.visitObject(value, depth)
	case traits.Iterable:
		for items := value.Iterator(); err == nil && items.HasNext() == types.True; {
			item := items.Next()
			if entries, isMap := value.(traits.Mapper); isMap {
				err = w.visit(entries.Get(item), depth+1)
			}
			if err == nil {
				err = w.visit(item, depth+1)
			}
		}
	}
	if err == nil && w.room < 0 {
		return errTooLarge
	}
	return err
}

// visitObject reads a private field, because every method that shows an Object's content writes all of it out.
func (w *resultWalk) visitObject(object *dynamic.ObjectVal, depth int) error {
	private := reflect.ValueOf(object).Elem().FieldByName("fields")
	if !private.IsValid() || private.Type() != reflect.TypeFor[map[string]ref.Val]() {
		return errors.New("the library's Object has changed its form")
	}
	for name, field := range *(*map[string]ref.Val)(private.Addr().UnsafePointer()) {
		w.room -= len(name)
		if err := w.visit(field, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// boundedPatcher keeps a row of mutations from growing an object without end.
type boundedPatcher struct{ patch.Patcher }

func (b boundedPatcher) Patch(ctx context.Context, request patch.Request, budget int64) (runtime.Object, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	patched, err := b.Patcher.Patch(ctx, request, budget)
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(patched)
	if err != nil {
		return nil, err
	}
	if err = bounds.CheckJSON(encoded); len(encoded) > registry.MaxBodyBytes {
		err = errTooLarge
	}
	if err != nil {
		return nil, fmt.Errorf("the mutated object is refused: %w", err)
	}
	return patched, nil
}
