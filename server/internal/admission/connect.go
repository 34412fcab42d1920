package admission

import (
	"cmp"
	"context"
	"net/url"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// ConnectToService puts a request for the service proxy to the workspace's rules.
func (c Chain) ConnectToService(ctx context.Context) error {
	if c.Rules.Options.AdmissionSkipProxy {
		return nil
	}
	info, _ := request.RequestInfoFrom(ctx)
	_, rest := tenancy.SplitProxyPath(tenancy.AddressFrom(ctx).Rest)
	_, service, _, _ := utilnet.SplitSchemeNamePort(info.Name) // so that no port or scheme gets past a rule for a name
	return c.connect(ctx, corev1.SchemeGroupVersion.WithResource(info.Resource), []string{corev1.SchemeGroupVersion.Version}, cmp.Or(service, info.Name), rest)
}

// ConnectToAction puts a call of an action to the workspace's rules and its provider's. rest is the escaped path below the action.
func (c Chain) ConnectToAction(ctx context.Context, resource *apiset.Resource, rest string) error {
	info, _ := request.RequestInfoFrom(ctx)
	return c.connect(ctx, resource.GroupVersionResource, resource.Definition.Versions, info.Name, rest)
}

func (c Chain) connect(ctx context.Context, resource schema.GroupVersionResource, versions []string, name, rest string) error {
	storage.Unpin(ctx)
	info, _ := request.RequestInfoFrom(ctx)
	caller, _ := request.UserFrom(ctx)
	asked, kind := backendPath(rest), corev1.SchemeGroupVersion.WithKind("ServiceProxyOptions")
	options := &corev1.ServiceProxyOptions{Path: asked}
	options.SetGroupVersionKind(kind)
	attributes := admission.NewAttributesRecord(options, nil, kind, info.Namespace, name, resource, info.Subresource, admission.Connect, nil, false, caller)
	equivalents := runtime.NewEquivalentResourceRegistry()
	for _, version := range versions { // so that no other version gets past a rule for one
		equivalents.RegisterKindFor(resource.GroupResource().WithVersion(version), info.Subresource, kind)
	}
	objects := &admission.RuntimeObjectInterfaces{
		ObjectCreater: scheme.Scheme, ObjectTyper: scheme.Scheme, ObjectDefaulter: scheme.Scheme, ObjectConvertor: scheme.Scheme, EquivalentResourceMapper: equivalents,
	}
	ctx, audited := request.WithNamespace(ctx, info.Namespace), admission.WithAudit(c)
	if err := audited.(admission.MutationInterface).Admit(ctx, attributes, objects); err != nil {
		return err
	}
	if options.Path != asked {
		return status.Forbidden("a mutating webhook changed the path of the request, which the proxy passes on as it was sent")
	}
	return audited.(admission.ValidationInterface).Validate(ctx, attributes, objects)
}

// backendPath is decoded and cleaned, as a backend would read it, so that no other spelling of a path gets past a rule.
func backendPath(rest string) string {
	if rest == "" {
		return ""
	}
	rest, _ = url.PathUnescape(rest) // net/http has refused malformed escapes
	cleaned := path.Clean(rest)
	if cleaned != "/" && strings.HasSuffix(rest, "/") {
		cleaned += "/"
	}
	return cleaned
}
