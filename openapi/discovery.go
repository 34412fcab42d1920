package openapi

import (
	"fmt"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"

	"github.com/warren-gateway/warren/openapi/internal/discovery"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
)

// groupsEndpoint serves /api if core is true, and otherwise /apis.
func (d *Documents) groupsEndpoint(apis *apiset.Set, core bool) endpoint {
	return d.discoveryEndpoint(apis, aggregatedAllowed{negotiation.DefaultEndpointRestrictions}, func(as *schema.GroupVersionKind) (runtime.Object, error) {
		groups := slices.DeleteFunc(groupsOf(apis), func(group apiset.Group) bool { return (group.Name == "") != core })
		switch {
		case as != nil:
			return discovery.Aggregated(*as, groups)
		case core:
			return discovery.CoreVersions(groups), nil
		}
		return discovery.Groups(groups), nil
	})
}

func (d *Documents) groupEndpoint(apis *apiset.Set, name string) (endpoint, error) {
	group := subset(apis, func(r *apiset.Resource) bool { return r.Group == name })
	if len(group.Resources()) == 0 {
		return nil, apis.Missing(schema.GroupVersionResource{Group: name})
	}
	return d.discoveryEndpoint(group, negotiation.DefaultEndpointRestrictions, func(*schema.GroupVersionKind) (runtime.Object, error) {
		return discovery.Group(group.Groups()[0]), nil
	}), nil
}

func (d *Documents) resourcesEndpoint(name schema.GroupVersion, resources *apiset.Set) endpoint {
	return d.discoveryEndpoint(resources, negotiation.DefaultEndpointRestrictions, func(*schema.GroupVersionKind) (runtime.Object, error) {
		return discovery.Resources(name, resources.Resources()), nil
	})
}

// discoveryEndpoint serves a description of apis in the encodings of API objects.
// describe is given the kind that the client asked for, if it named one.
func (d *Documents) discoveryEndpoint(apis *apiset.Set, allowed negotiation.EndpointRestrictions,
	describe func(as *schema.GroupVersionKind) (runtime.Object, error),
) endpoint {
	return func(r *http.Request) (representation, error) {
		options, encoding, err := negotiation.NegotiateOutputMediaType(r, d.codecs, allowed)
		if err != nil {
			return representation{}, err
		}
		contentType := encoding.MediaType
		if as := options.Convert; as != nil {
			contentType += fmt.Sprintf(";g=%s;v=%s;as=%s", as.Group, as.Version, as.Kind)
		}
		return representation{key: apis.Hash() + string(encoding.Serializer.Identifier()), contentType: contentType, build: func() ([]byte, error) {
			object, err := describe(options.Convert)
			if err != nil {
				return nil, err
			}
			return runtime.Encode(encoding.Serializer, object)
		}}, nil
	}
}

// aggregatedAllowed lets a client ask for aggregated discovery.
type aggregatedAllowed struct {
	negotiation.EndpointRestrictions
}

func (aggregatedAllowed) AllowsMediaTypeTransform(_, _ string, as *schema.GroupVersionKind) bool {
	return as == nil || discovery.IsAggregated(*as)
}
