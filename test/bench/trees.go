package main

import (
	"context"
	"fmt"
)

const (
	treesPath     = "/apis/tenancy.warren.dev/v1alpha1"
	admissionPath = "/apis/admissionregistration.k8s.io/v1"
)

// governed measures what limits and rules from above add to a write, and what it costs a user to find their workspaces.
func (b *bench) governed(ctx context.Context) error {
	const depth, own = 8, 10
	s, err := b.startWarren(ctx)
	if err != nil {
		return err
	}
	population := b.scaled(100_000)
	// The admin makes these, so that they are not the user's.
	if err := each(ctx, population, func(ctx context.Context, i int) error {
		return s.admin.send(ctx, createWorkspace(s.root, fmt.Sprint("idle-", i)))
	}); err != nil {
		return err
	}
	var setup []request
	var writes []contender
	for _, top := range []string{"governed", "free"} {
		setup = append(setup, createWorkspace(s.root, top))
		deep := s.root + ":" + top
		for range depth - 1 {
			setup, deep = append(setup, createWorkspace(deep, "nested")), deep+":nested"
		}
		setup = append(setup, grant(deep)...)
		writes = append(writes, contender{"create in " + top, s, func(n int) request { return configMaps.create(deep, "default", fmt.Sprint("new-", n)) }})
	}
	for i := range own - len(writes) - 1 { // root is theirs too
		setup = append(setup, grant(s.idlePrefix(i))...)
	}
	for i := range own {
		setup = append(setup, configMaps.create(s.idlePrefix(0), "default", fmt.Sprint("listed-", i)))
	}
	if err := s.admin.send(ctx, append(setup, governance(s.root+":governed")...)...); err != nil {
		return err
	}
	if _, err := s.settle(ctx); err != nil {
		return err
	}

	among := " among " + count(population)
	with, without, err := b.compare(ctx, writes[0], writes[1])
	if err != nil {
		return err
	}
	within(&b.report, fmt.Sprintf("a create %d levels down%s, under a quota and an inherited policy, against one without: CPU", depth, among), with, without, 1.3)
	finding, listing, err := b.compare(ctx,
		contender{"list accessible workspaces", s, func(int) request { return get(s.root + treesPath + "/accessibleworkspaces") }},
		contender{"list 10 ConfigMaps", s, func(int) request { return get(configMaps.path(s.idlePrefix(0), "default")) }})
	if err == nil {
		within(&b.report, fmt.Sprintf("list a user's %d workspaces%s, against %[1]d ConfigMaps: CPU", own, among), finding, listing, 5)
	}
	return err
}

// governance has a quota, and a policy that judges every ConfigMap below.
func governance(prefix string) []request {
	return []request{
		post(prefix+treesPath+"/workspacequotas", `{"metadata":{"name":"all"},"spec":{"hard":{"workspaces":"100","objects":"10M","storage":"10Gi"}}}`),
		post(prefix+admissionPath+"/validatingadmissionpolicies", `{"metadata":{"name":"app"},"spec":{
			"matchConstraints":{"resourceRules":[{"operations":["CREATE","UPDATE"],"apiGroups":[""],"apiVersions":["v1"],"resources":["configmaps"]}]},
			"validations":[{"expression":"object.metadata.?labels.app.hasValue()"}]}}`),
		post(prefix+admissionPath+"/validatingadmissionpolicybindings",
			`{"metadata":{"name":"app","annotations":{"tenancy.warren.dev/inherit":"true"}},"spec":{"policyName":"app","validationActions":["Deny"]}}`),
	}
}
