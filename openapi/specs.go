package openapi

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"

	"github.com/munnerz/goautoneg"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/kube-openapi/pkg/handler3"

	"github.com/warren-gateway/warren/openapi/internal/apispec"
	"github.com/warren-gateway/warren/openapi/internal/models"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/status"
)

// protobufType is the media type of a dialect in protobuf. Most clients ask with
// "@" as the separator, which is not legal in a media type, so replies use ".".
func protobufType(dialect models.Dialect, separator string) string {
	return "application/com.github.proto-openapi.spec." + string(dialect) + separator + "v1.0+protobuf"
}

// spec chooses the encoding of an OpenAPI document.
func (d *Documents) spec(dialect models.Dialect, apis *apiset.Set, accept string) (representation, error) {
	offered := []string{runtime.ContentTypeJSON, protobufType(dialect, "."), protobufType(dialect, "@")}
	contentType := goautoneg.Negotiate(cmp.Or(accept, "*/*"), offered)
	if contentType == "" {
		return representation{}, negotiation.NewNotAcceptableError(offered)
	}
	format := apispec.Format{Dialect: dialect, Protobuf: contentType != runtime.ContentTypeJSON}
	if format.Protobuf {
		contentType = protobufType(dialect, ".")
	}
	return representation{key: apis.Hash(), contentType: contentType, build: func() ([]byte, error) {
		return d.specs.Document(format, apis.Resources())
	}}, nil
}

func (d *Documents) v2Endpoint(apis *apiset.Set, onlyProtobuf bool) endpoint {
	return func(r *http.Request) (representation, error) {
		if onlyProtobuf {
			return d.spec(models.V2, apis, protobufType(models.V2, "."))
		}
		return d.spec(models.V2, apis, r.Header.Get("Accept"))
	}
}

// v3Endpoint serves the document of one version of a group. A stale hash gets
// the current document: Kubernetes' redirect would lose a proxy's path prefix.
func (d *Documents) v3Endpoint(resources *apiset.Set) endpoint {
	return func(r *http.Request) (representation, error) {
		chosen, err := d.spec(models.V3, resources, r.Header.Get("Accept"))
		chosen.immutable = r.URL.Query().Get("hash") == d.v3Hash(resources)
		return chosen, err
	}
}

// v3Hash names a document by what it is built from, so the index builds none.
func (d *Documents) v3Hash(resources *apiset.Set) string {
	return digest([]byte(d.build + resources.Hash()))
}

// These releases of client-go fetch v3 documents from the host's root, dropping
// the path of the server's URL. Without an index they use v2, which works.
var (
	dropsServerPath  = regexp.MustCompile(`^[^/]*/v1\.27\.[01]\b`)
	errIndexWithheld = status.Unsupported("OpenAPI v3 is not offered to clients of version 1.27.0 or 1.27.1, "+
		"which would fetch its documents from the wrong URL; offered: %s", v2Path)
)

// WithholdIndex answers in another server's place if such a client asks for the v3 index, and reports whether it did.
func WithholdIndex(w http.ResponseWriter, r *http.Request, path string) bool {
	withheld := path == v3Path && dropsServerPath.MatchString(r.UserAgent())
	if withheld {
		status.WriteQuietly(w, errIndexWithheld)
	}
	return withheld
}

func (d *Documents) v3IndexEndpoint(apis *apiset.Set) endpoint {
	index := jsonEndpoint(apis.Hash(), func() handler3.OpenAPIV3Discovery { return d.v3Index(apis) })
	return func(r *http.Request) (representation, error) {
		if dropsServerPath.MatchString(r.UserAgent()) {
			return representation{}, errIndexWithheld
		}
		return index(r)
	}
}

// v3Index has URLs without the tenant's prefix. Clients put their own server
// URL in front, which holds any proxy's prefix too.
func (d *Documents) v3Index(apis *apiset.Set) handler3.OpenAPIV3Discovery {
	index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
	for _, group := range groupsOf(apis) {
		for _, version := range group.Versions {
			path := apispec.GroupVersionPath(schema.GroupVersion{Group: group.Name, Version: version.Name})
			index.Paths[strings.TrimPrefix(path, "/")] = handler3.OpenAPIV3DiscoveryGroupVersion{
				ServerRelativeURL: v3Path + path + "?hash=" + d.v3Hash(apiset.New(version.Resources...)),
			}
		}
	}
	return index
}
