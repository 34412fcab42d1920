package kinds

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
)

// services describes Services. There is no cluster network, so none is given
// an IP address or a node port, and a selector selects nothing.
func (s Server) services() *registry.Kind[*corev1.Service] {
	return &registry.Kind[*corev1.Service]{
		Resource:       corev1.SchemeGroupVersion.WithResource("services"),
		List:           &corev1.ServiceList{},
		Namespaced:     true,
		ShortNames:     []string{"svc"},
		Categories:     []string{"all"},
		ValidName:      apivalidation.NameIsDNSLabel,
		CreateOnUpdate: true,
		Proxied:        true,
		ReturnsDeleted: true,
		Default:        defaultService,
		Prepare:        prepareService,
		Validate:       validateService,
		Subresources:   []registry.Subresource[*corev1.Service]{registry.Status[*corev1.Service](registry.WritableMetadata...)},
		Check: func(ctx context.Context, service, old *corev1.Service) error {
			return s.Quotas.GuardService(ctx, s.Store.Begin(), service, old) // so that a dry run is refused too
		},
		Commit: s.Quotas.GuardService,
		Fields: func(service *corev1.Service) fields.Set {
			return fields.Set{"spec.type": string(service.Spec.Type), "spec.clusterIP": service.Spec.ClusterIP}
		},
		Columns: []registry.Column[*corev1.Service]{
			{Name: "Type", Text: func(service *corev1.Service) string { return string(service.Spec.Type) }},
			{Name: "Cluster-IP", Text: func(service *corev1.Service) string { return orNone(service.Spec.ClusterIP) }},
			{Name: "External-IP", Text: externalAddresses},
			{Name: "Port(s)", Text: servicePorts},
			{Name: "Selector", Wide: true, Text: func(service *corev1.Service) string { return labels.FormatLabels(service.Spec.Selector) }},
		},
	}
}

func defaultService(service *corev1.Service) {
	spec := &service.Spec
	spec.Type = cmp.Or(spec.Type, corev1.ServiceTypeClusterIP)
	spec.SessionAffinity = cmp.Or(spec.SessionAffinity, corev1.ServiceAffinityNone)
	for i := range spec.Ports {
		port := &spec.Ports[i]
		port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
		if port.TargetPort == intstr.FromInt32(0) || port.TargetPort == intstr.FromString("") {
			port.TargetPort = intstr.FromInt32(port.Port)
		}
	}
	switch affinity := spec.SessionAffinityConfig; {
	case spec.SessionAffinity == corev1.ServiceAffinityNone:
		spec.SessionAffinityConfig = nil
	case spec.SessionAffinity == corev1.ServiceAffinityClientIP && (affinity == nil || affinity.ClientIP == nil || affinity.ClientIP.TimeoutSeconds == nil):
		spec.SessionAffinityConfig = &corev1.SessionAffinityConfig{ClientIP: &corev1.ClientIPConfig{TimeoutSeconds: new(corev1.DefaultClientIPServiceAffinitySeconds)}}
	}
	if isExternal(spec) {
		spec.ExternalTrafficPolicy = cmp.Or(spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
	}
	if spec.Type != corev1.ServiceTypeExternalName {
		spec.InternalTrafficPolicy = cmp.Or(spec.InternalTrafficPolicy, new(corev1.ServiceInternalTrafficPolicyCluster))
	}
	if spec.Type == corev1.ServiceTypeLoadBalancer {
		spec.AllocateLoadBalancerNodePorts = cmp.Or(spec.AllocateLoadBalancerNodePorts, new(true))
		for i, ingress := range service.Status.LoadBalancer.Ingress {
			if ingress.IP != "" && ingress.IPMode == nil {
				service.Status.LoadBalancer.Ingress[i].IPMode = new(corev1.LoadBalancerIPModeVIP)
			}
		}
	}
}

func isExternal(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeLoadBalancer || spec.Type == corev1.ServiceTypeNodePort ||
		spec.Type == corev1.ServiceTypeClusterIP && len(spec.ExternalIPs) > 0
}

// prepareService drops the defaults of a type that the Service no longer has.
//
// It also says that no cluster IP will come. Clients such as Helm take an empty one
// as not yet assigned, and wait. A Service without ports must ask to be headless.
func prepareService(_ context.Context, service, old *corev1.Service) {
	spec := &service.Spec
	if old != nil && isExternal(&old.Spec) && !isExternal(spec) {
		spec.ExternalTrafficPolicy = ""
	}
	if old != nil && old.Spec.Type == corev1.ServiceTypeLoadBalancer && spec.Type != corev1.ServiceTypeLoadBalancer {
		spec.AllocateLoadBalancerNodePorts, service.Status.LoadBalancer = nil, corev1.LoadBalancerStatus{}
	}
	switch {
	case spec.Type == corev1.ServiceTypeExternalName:
		spec.ClusterIP, spec.InternalTrafficPolicy = "", nil
	case spec.ClusterIP == "" && len(spec.Ports) > 0:
		spec.ClusterIP = corev1.ClusterIPNone
	}
}

func validateService(_ context.Context, service, _ *corev1.Service) field.ErrorList {
	at, spec := field.NewPath("spec"), service.Spec
	errs := slices.Concat(
		validate.OneOf(at.Child("type"), spec.Type, corev1.ServiceTypeClusterIP, corev1.ServiceTypeExternalName, corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeNodePort),
		validate.OneOf(at.Child("sessionAffinity"), spec.SessionAffinity, corev1.ServiceAffinityClientIP, corev1.ServiceAffinityNone),
		metavalidation.ValidateLabels(spec.Selector, at.Child("selector")),
		validateServicePorts(at.Child("ports"), spec.Ports),
	)
	switch {
	case spec.Type == corev1.ServiceTypeExternalName && spec.ExternalName == "":
		errs = append(errs, field.Required(at.Child("externalName"), "an ExternalName Service needs a host name"))
	case spec.Type == corev1.ServiceTypeExternalName:
		errs = append(errs, validateHostName(at.Child("externalName"), spec.ExternalName)...)
	case len(spec.Ports) == 0 && spec.ClusterIP != corev1.ClusterIPNone:
		errs = append(errs, field.Required(at.Child("ports"), "only a headless or ExternalName Service may have none"))
	}
	if spec.ClusterIP != "" && spec.ClusterIP != corev1.ClusterIPNone {
		errs = append(errs, validation.IsValidIP(at.Child("clusterIP"), spec.ClusterIP)...)
	}
	for i, address := range spec.ExternalIPs {
		errs = append(errs, validation.IsValidIP(at.Child("externalIPs").Index(i), address)...)
	}
	return errs
}

func validateServicePorts(list *field.Path, ports []corev1.ServicePort) field.ErrorList {
	var errs field.ErrorList
	names, numbers := sets.New[string](), sets.New[string]()
	for i, port := range ports {
		at := list.Index(i)
		if port.Name == "" && len(ports) > 1 {
			errs = append(errs, field.Required(at.Child("name"), "each of several ports needs a name"))
		} else {
			errs = append(errs, validatePortName(at.Child("name"), port.Name, names)...)
		}
		errs = slices.Concat(errs, validatePortNumber(at.Child("port"), port.Port), validateProtocol(at.Child("protocol"), port.Protocol))
		if target := port.TargetPort; target.Type == intstr.Int {
			errs = append(errs, validatePortNumber(at.Child("targetPort"), target.IntVal)...)
		} else {
			errs = append(errs, validate.Complaints(at.Child("targetPort"), target.StrVal, validation.IsValidPortName(target.StrVal))...)
		}
		if numbers.Has(portText(port)) {
			errs = append(errs, field.Duplicate(at, portText(port)))
		}
		numbers.Insert(portText(port))
	}
	return errs
}

// validatePortName accepts no name as one of the names, and adds the name to those taken.
func validatePortName(at *field.Path, name string, taken sets.Set[string]) field.ErrorList {
	if taken.Has(name) {
		return field.ErrorList{field.Duplicate(at, name)}
	}
	if taken.Insert(name); name == "" {
		return nil
	}
	return validate.Complaints(at, name, validation.IsDNS1123Label(name))
}

func validatePortNumber(at *field.Path, number int32) field.ErrorList {
	if complaints := validation.IsValidPortNum(int(number)); len(complaints) > 0 {
		return field.ErrorList{field.Invalid(at, number, complaints[0])}
	}
	return nil
}

func validateProtocol(at *field.Path, protocol corev1.Protocol) field.ErrorList {
	return validate.OneOf(at, protocol, corev1.ProtocolSCTP, corev1.ProtocolTCP, corev1.ProtocolUDP)
}

// validateHostName allows the final dot that keeps a resolver from trying its search domains.
func validateHostName(at *field.Path, name string) field.ErrorList {
	return validate.Complaints(at, name, validation.IsDNS1123Subdomain(strings.TrimSuffix(name, ".")))
}

func portText(port corev1.ServicePort) string { return fmt.Sprintf("%d/%s", port.Port, port.Protocol) }

func servicePorts(service *corev1.Service) string {
	var ports []string
	for _, port := range service.Spec.Ports {
		ports = append(ports, portText(port))
	}
	return orNone(strings.Join(ports, ","))
}

func externalAddresses(service *corev1.Service) string {
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return service.Spec.ExternalName
	}
	var addresses []string
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		addresses = append(addresses, cmp.Or(ingress.IP, ingress.Hostname))
	}
	return orNone(strings.Join(append(addresses, service.Spec.ExternalIPs...), ","))
}

func orNone(text string) string { return cmp.Or(text, "<none>") }
