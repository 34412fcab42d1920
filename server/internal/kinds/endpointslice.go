package kinds

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
)

// The sizes that the API's documentation allows.
const (
	maxEndpoints         = 1000
	maxEndpointAddresses = 100
)

// endpointSlices describes EndpointSlices. Any address may be stored, loopback
// included, because the egress guard decides when one is dialled.
func endpointSlices() *registry.Kind[*discoveryv1.EndpointSlice] {
	return &registry.Kind[*discoveryv1.EndpointSlice]{
		Resource:          discoveryv1.SchemeGroupVersion.WithResource("endpointslices"),
		List:              &discoveryv1.EndpointSliceList{},
		Namespaced:        true,
		CountsGenerations: true,
		Default: func(slice *discoveryv1.EndpointSlice) {
			for i := range slice.Ports {
				port := &slice.Ports[i]
				port.Name, port.Protocol = cmp.Or(port.Name, new("")), cmp.Or(port.Protocol, new(corev1.ProtocolTCP))
			}
		},
		Prepare: func(_ context.Context, slice, old *discoveryv1.EndpointSlice) {
			if old != nil && !maps.Equal(slice.Labels, old.Labels) { // they say which Service it is of
				slice.Generation = old.Generation + 1
			}
		},
		Validate: validateEndpointSlice,
		Columns: []registry.Column[*discoveryv1.EndpointSlice]{
			{Name: "AddressType", Text: func(slice *discoveryv1.EndpointSlice) string { return string(slice.AddressType) }},
			{Name: "Ports", Text: slicePorts},
			{Name: "Endpoints", Text: sliceAddresses},
		},
	}
}

func validateEndpointSlice(_ context.Context, slice, old *discoveryv1.EndpointSlice) field.ErrorList {
	addressType := field.NewPath("addressType")
	errs := validate.OneOf(addressType, slice.AddressType, discoveryv1.AddressTypeFQDN, discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6)
	if len(errs) == 0 {
		errs = validateEndpoints(field.NewPath("endpoints"), slice)
	}
	if old != nil {
		errs = append(errs, validate.Unchanged(addressType, slice.AddressType, old.AddressType)...)
	}
	names := sets.New[string]()
	for i, port := range slice.Ports {
		at := field.NewPath("ports").Index(i)
		errs = slices.Concat(errs, validatePortName(at.Child("name"), *port.Name, names), validateProtocol(at.Child("protocol"), *port.Protocol))
		if port.Port != nil {
			errs = append(errs, validatePortNumber(at.Child("port"), *port.Port)...)
		}
	}
	return errs
}

func validateEndpoints(list *field.Path, slice *discoveryv1.EndpointSlice) field.ErrorList {
	if len(slice.Endpoints) > maxEndpoints {
		return field.ErrorList{field.TooMany(list, len(slice.Endpoints), maxEndpoints)}
	}
	var errs field.ErrorList
	for i, endpoint := range slice.Endpoints {
		at := list.Index(i).Child("addresses")
		if count := len(endpoint.Addresses); count == 0 {
			errs = append(errs, field.Required(at, "an endpoint needs an address"))
		} else if count > maxEndpointAddresses {
			errs = append(errs, field.TooMany(at, count, maxEndpointAddresses))
		}
		for j, address := range endpoint.Addresses {
			errs = append(errs, validateAddress(at.Index(j), address, slice.AddressType)...)
		}
	}
	return errs
}

func validateAddress(at *field.Path, address string, kind discoveryv1.AddressType) field.ErrorList {
	if kind == discoveryv1.AddressTypeFQDN {
		return validateHostName(at, address)
	}
	if ip, err := netip.ParseAddr(address); err != nil || ip.Zone() != "" || ip.Is4In6() || ip.Is4() != (kind == discoveryv1.AddressTypeIPv4) {
		return field.ErrorList{field.Invalid(at, address, fmt.Sprintf("must be an %s address, as addressType says", kind))}
	}
	return nil
}

func slicePorts(slice *discoveryv1.EndpointSlice) string {
	var ports []string
	for _, port := range slice.Ports {
		if port.Port != nil {
			ports = append(ports, strconv.Itoa(int(*port.Port)))
		}
	}
	return firstFew(ports)
}

func sliceAddresses(slice *discoveryv1.EndpointSlice) string {
	var addresses []string
	for _, endpoint := range slice.Endpoints {
		addresses = append(addresses, endpoint.Addresses...)
	}
	return firstFew(addresses)
}

// firstFew keeps a list short enough for a column.
func firstFew(items []string) string {
	const shown = 3
	if len(items) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ","), len(items)-shown)
	}
	return orNone(strings.Join(items, ","))
}
