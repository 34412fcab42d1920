package main

import (
	"context"
	"fmt"
	"strings"
)

// Machines are custom objects of 2 KB, in many small fields, as real ones have.

var machines = kind{title: "custom resource of 2 KB", groupPath: "/apis/" + widgetGroup + "/v1", plural: "machines", patch: `{"spec":{"count":%d}}`}

// machineSchema has more fields that no object uses, each of about 130 bytes.
func machineSchema(more int) string {
	var unused strings.Builder
	for i := range more {
		fmt.Fprintf(&unused, `"option%d":{"type":"string","maxLength":63,"pattern":"^[a-z]+$","description":"One of the many options that a machine may have."},`, i)
	}
	return `{"type":"object","properties":{"spec":{"type":"object","required":["zone"],"properties":{` + unused.String() + `"zone":{"type":"string"},"count":{"type":"integer","minimum":0},
		"disks":{"type":"array","items":{"type":"object","properties":{"name":{"type":"string"},"sizeGiB":{"type":"integer"},"mountPath":{"type":"string"}}}}}},
		"status":{"type":"object","properties":{"phase":{"type":"string"}}}}}`
}

func createMachinesCRD(prefix, schema string) request {
	return post(prefix+"/apis/apiextensions.k8s.io/v1/customresourcedefinitions", fmt.Sprintf(
		`{"metadata":{"name":"machines.%s"},"spec":{"group":%[1]q,"scope":"Namespaced","names":{"kind":"Machine","plural":"machines"},"versions":[{%s,
			"selectableFields":[{"jsonPath":".spec.zone"}],"schema":{"openAPIV3Schema":%s},"additionalPrinterColumns":[{"name":"Zone","type":"string","jsonPath":".spec.zone"},
			{"name":"Count","type":"integer","jsonPath":".spec.count"},{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}]}]}}`, widgetGroup, widgetVersion, schema))
}

// createMachine puts one in a hundred in each zone, by a label and by a field. With its managedFields it has 2 KB.
func createMachine(prefix, namespace string, i int) request {
	var disks []string
	for disk := range 21 {
		disks = append(disks, fmt.Sprintf(`{"name":"disk-%d","sizeGiB":%d,"mountPath":"/var/lib/volumes/%[1]d"}`, disk, 10*disk))
	}
	return post(machines.path(prefix, namespace), fmt.Sprintf(
		`{"apiVersion":"%s/v1","kind":"Machine","metadata":{"name":"object-%d","labels":{"app":"bench","zone":"z%d"}},"spec":{"zone":"z%[3]d","count":0,"disks":[%s]}}`,
		widgetGroup, i, i%100, strings.Join(disks, ",")))
}

// addMachines defines them for the first tenant, and fills a new namespace for each entry with that many.
func (s *server) addMachines(ctx context.Context, namespaces map[string]int) error {
	prefix := s.prefixOf(0)
	if err := s.admin.send(ctx, createMachinesCRD(prefix, machineSchema(0))); err != nil {
		return err
	}
	if err := poll(ctx, func() (bool, error) { return s.user.send(ctx, get(machines.path(prefix, "default"))) == nil, nil }); err != nil {
		return err
	}
	for namespace, n := range namespaces {
		if err := s.admin.send(ctx, createNamespace(prefix, namespace)); err != nil {
			return err
		}
		if err := each(ctx, n, func(ctx context.Context, i int) error { return s.user.send(ctx, createMachine(prefix, namespace, i)) }); err != nil {
			return err
		}
	}
	return nil
}
