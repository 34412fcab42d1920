package admission

import (
	"fmt"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/admission"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/warren-gateway/warren/tenancy/bounds"
)

// boundQuantitiesInCEL gives quantity() and isQuantity() a check of their argument.
// Webhooks' conditions and schemas' rules take no environment but the one that the
// library keeps for the whole process, so that one is replaced by its extension.
var boundQuantitiesInCEL = sync.OnceFunc(func() {
	text := []*cel.Type{cel.StringType}
	isQuantity := func(value ref.Val) ref.Val { return types.Bool(!types.IsError(parseQuantity(value))) }
	shared := environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion())
	bounded, err := shared.Extend(environment.VersionedOptions{IntroducedVersion: version.MajorMinor(1, 0), EnvOptions: []cel.EnvOption{
		// An overload takes the place of an earlier one with the same ID.
		cel.Function("quantity", cel.Overload("string_to_quantity", text, apiservercel.QuantityType, cel.UnaryBinding(parseQuantity))),
		cel.Function("isQuantity", cel.Overload("is_quantity_string", text, cel.BoolType, cel.UnaryBinding(isQuantity))),
	}})
	utilruntime.Must(err)
	*shared = *bounded
})

func parseQuantity(value ref.Val) ref.Val {
	text, ok := value.Value().(string)
	if !ok {
		return types.MaybeNoSuchOverloadErr(value)
	}
	if err := bounds.CheckQuantity(text); err != nil {
		return types.WrapErr(err)
	}
	quantity, err := resource.ParseQuantity(text)
	if err != nil {
		return types.WrapErr(err)
	}
	return apiservercel.Quantity{Quantity: &quantity}
}

const quotaKind = "ResourceQuota"

// checkedDecoding returns what the dispatchers make a patched object of a built-in kind with.
// The object cannot turn into another kind, and a ResourceQuota stays untyped until its quantities are checked.
func (w write) checkedDecoding(objects admission.ObjectInterfaces) admission.ObjectInterfaces {
	if _, custom := w.GetObject().(runtime.Unstructured); custom || !w.mutating {
		return objects
	}
	return checkedObjects{objects, objects.GetObjectConvertor(), w.GetKind().Kind}
}

type checkedObjects struct {
	admission.ObjectInterfaces
	runtime.ObjectConvertor
	kind string
}

func (c checkedObjects) GetObjectCreater() runtime.ObjectCreater { return c }

func (c checkedObjects) GetObjectConvertor() runtime.ObjectConvertor { return c }

func (c checkedObjects) checkKind(kind string) error {
	if kind != c.kind {
		return fmt.Errorf("a mutation cannot change the kind %s", c.kind)
	}
	return nil
}

func (c checkedObjects) New(kind schema.GroupVersionKind) (runtime.Object, error) {
	if err := c.checkKind(kind.Kind); err != nil {
		return nil, err
	}
	if kind.Kind == quotaKind {
		return &unstructured.Unstructured{}, nil
	}
	return c.ObjectInterfaces.GetObjectCreater().New(kind)
}

func (c checkedObjects) check(object any) error {
	untyped, ok := object.(*unstructured.Unstructured)
	if !ok {
		return nil
	}
	if err := c.checkKind(untyped.GetKind()); err != nil || c.kind != quotaKind {
		return err
	}
	for _, part := range []string{"spec", "status"} {
		for _, list := range []string{"hard", "used"} {
			found, _, _ := unstructured.NestedFieldNoCopy(untyped.Object, part, list) // the decoder describes other faults
			quantities, _ := found.(map[string]any)
			for _, quantity := range quantities {
				if err := bounds.CheckQuantity(fmt.Sprint(quantity)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (c checkedObjects) Convert(in, out, context any) error {
	if err := c.check(in); err != nil {
		return err
	}
	return c.ObjectConvertor.Convert(in, out, context)
}

func (c checkedObjects) ConvertToVersion(in runtime.Object, target runtime.GroupVersioner) (runtime.Object, error) {
	if err := c.check(in); err != nil {
		return nil, err
	}
	return c.ObjectConvertor.ConvertToVersion(in, target)
}
