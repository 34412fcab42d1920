package egress

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"github.com/warren-gateway/warren/tenancy/status"
	"github.com/warren-gateway/warren/tenancy/storage"
)

var (
	services       = storage.TableOf[*corev1.Service]("", "services")
	endpointSlices = storage.TableOf[*discoveryv1.EndpointSlice](discoveryv1.GroupName, "endpointslices")
)

// Endpoint picks a host and port behind a workspace's Service. port is the name
// or number of one of the Service's ports, or empty for its only or unnamed one.
// An ExternalName with no port on either side comes back as a bare host.
// Errors are API statuses.
func Endpoint(data *storage.Store, cluster logicalcluster.Name, namespace, name, port string) (string, error) {
	service, err := services.Get(data, cluster, namespace, name)
	if err != nil {
		return "", err
	}
	if service == nil {
		return "", apierrors.NewNotFound(services.Resource(), name)
	}
	ports := slices.DeleteFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Protocol != corev1.ProtocolTCP })
	i := slices.IndexFunc(ports, func(p corev1.ServicePort) bool {
		return p.Name == port || strconv.Itoa(int(p.Port)) == port || port == "" && len(ports) == 1
	})
	external := service.Spec.Type == corev1.ServiceTypeExternalName
	if _, err := strconv.ParseUint(port, 10, 16); external && err == nil {
		return net.JoinHostPort(service.Spec.ExternalName, port), nil // it need not list its ports
	}
	switch {
	case external && port == "" && len(ports) == 0:
		return service.Spec.ExternalName, nil
	case i < 0 && port == "" && len(ports) > 1:
		return "", noEndpoint("service %q has several ports; choose one, as in %s:%d", name, name, ports[0].Port)
	case i < 0:
		return "", noEndpoint("service %q has no TCP port %s", name, status.Quote(port))
	}
	if external {
		return net.JoinHostPort(service.Spec.ExternalName, strconv.Itoa(int(ports[i].Port))), nil
	}

	all, err := endpointSlices.List(data, cluster, namespace)
	if err != nil {
		return "", err
	}
	var ready []string
	for _, slice := range all {
		if slice.Labels[discoveryv1.LabelServiceName] == name {
			ready = append(ready, readyEndpoints(slice, ports[i].Name)...)
		}
	}
	if len(ready) == 0 {
		return "", noEndpoint("service %q has no ready endpoint for port %d", name, ports[i].Port)
	}
	return ready[rand.IntN(len(ready))], nil
}

type noEndpointError struct{ *apierrors.StatusError }

func noEndpoint(format string, args ...any) error {
	return noEndpointError{apierrors.NewServiceUnavailable(fmt.Sprintf(format, args...))}
}

// HasNoEndpoint tells the 503 of a Service that leads nowhere from that of one that could not be read.
func HasNoEndpoint(err error) bool { return errors.As(err, new(noEndpointError)) }

func readyEndpoints(slice *discoveryv1.EndpointSlice, portName string) []string {
	i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == portName && p.Port != nil })
	if i < 0 {
		return nil
	}
	var ready []string
	for _, endpoint := range slice.Endpoints {
		if ptr.Deref(endpoint.Conditions.Ready, true) && len(endpoint.Addresses) > 0 {
			ready = append(ready, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*slice.Ports[i].Port))))
		}
	}
	return ready
}
