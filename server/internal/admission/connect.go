package admission

import (
	"cmp"
	"context"
	"net/url"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// Connect puts a request for the service proxy to the workspace's rules.
func (c Chain) Connect(ctx context.Context) error {
	if c.Rules.Options.AdmissionSkipProxy {
		return nil
	}
	storage.Unpin(ctx)
	info, _ := request.RequestInfoFrom(ctx)
	caller, _ := request.UserFrom(ctx)
	asked, kind := backendPath(tenancy.AddressFrom(ctx)), corev1.SchemeGroupVersion.WithKind("ServiceProxyOptions")
	options := &corev1.ServiceProxyOptions{Path: asked}
	options.SetGroupVersionKind(kind)
	_, service, _, _ := utilnet.SplitSchemeNamePort(info.Name) // so that no port or scheme gets past a rule for a name
	attributes := admission.NewAttributesRecord(options, nil, kind, info.Namespace, cmp.Or(service, info.Name),
		corev1.SchemeGroupVersion.WithResource(info.Resource), info.Subresource, admission.Connect, nil, false, caller)
	ctx, audited, objects := request.WithNamespace(ctx, info.Namespace), admission.WithAudit(c), admission.NewObjectInterfacesFromScheme(scheme.Scheme)
	if err := audited.(admission.MutationInterface).Admit(ctx, attributes, objects); err != nil {
		return err
	}
	if options.Path != asked {
		return status.Forbidden("a mutating webhook changed the path of the request, which the proxy passes on as it was sent")
	}
	return audited.(admission.ValidationInterface).Validate(ctx, attributes, objects)
}

// backendPath is decoded and cleaned, as a backend would read it, so that no other spelling of a path gets past a rule.
func backendPath(address tenancy.Address) string {
	_, rest := tenancy.SplitProxyPath(address.Rest)
	if rest == "" {
		return ""
	}
	rest, _ = url.PathUnescape(rest) // net/http has refused malformed escapes
	if cleaned := path.Clean(rest); cleaned == "/" || !strings.HasSuffix(rest, "/") {
		return cleaned
	}
	return path.Clean(rest) + "/"
}
