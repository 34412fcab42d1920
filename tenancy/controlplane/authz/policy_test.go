package authz

import (
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

func TestWhatARuleMatches(t *testing.T) {
	object := func(verb, group, resource, name string) authorizer.AttributesRecord {
		resource, subresource, _ := strings.Cut(resource, "/")
		return authorizer.AttributesRecord{Verb: verb, APIGroup: group, Resource: resource, Subresource: subresource, Name: name, ResourceRequest: true}
	}
	get := func(path string) authorizer.AttributesRecord {
		return authorizer.AttributesRecord{Verb: "get", Path: path}
	}
	for _, tc := range []struct {
		name    string
		rule    rbacv1.PolicyRule
		request authorizer.AttributesRecord
		want    bool
	}{
		{"what it lists", rule("get list", "farm", "cows hens"), object("list", "farm", "hens", ""), true},
		{"another verb", rule("get", "farm", "cows"), object("delete", "farm", "cows", "a"), false},
		{"another group", rule("get", "", "cows"), object("get", "farm", "cows", "a"), false},
		{"another resource", rule("get", "farm", "cows"), object("get", "farm", "hens", "a"), false},
		{"stars", rule("*", "*", "*"), object("bind", "farm", "cows/status", "a"), true},
		{"a request for a star", rule("get", "farm", "cows"), object("*", "farm", "cows", ""), false},
		{"a subresource by its resource", rule("get", "farm", "cows"), object("get", "farm", "cows/status", "a"), false},
		{"a resource by its subresource", rule("get", "farm", "cows/status"), object("get", "farm", "cows", "a"), false},
		{"a subresource", rule("get", "farm", "cows/status"), object("get", "farm", "cows/status", "a"), true},
		{"a subresource of anything", rule("get", "farm", "*/status"), object("get", "farm", "cows/status", "a"), true},
		{"another subresource of anything", rule("get", "farm", "*/status"), object("get", "farm", "cows/scale", "a"), false},
		{"no star for subresources", rule("get", "farm", "cows/*"), object("get", "farm", "cows/status", "a"), false},
		{"a listed name", rule("get", "farm", "cows", "a"), object("get", "farm", "cows", "a"), true},
		{"another name", rule("get", "farm", "cows", "a"), object("get", "farm", "cows", "b"), false},
		{"a list by a name", rule("list", "farm", "cows", "a"), object("list", "farm", "cows", ""), false},
		{"no star for names", rule("get", "farm", "cows", "*"), object("get", "farm", "cows", "a"), false},
		{"a path", urlRule("get", "/api"), get("/api"), true},
		{"a path with another verb", urlRule("post", "/api"), get("/api"), false},
		{"below a path", urlRule("get", "/api"), get("/api/v1"), false},
		{"below an open path", urlRule("get", "/api/*"), get("/api/v1"), true},
		{"beside an open path", urlRule("get", "/api/*"), get("/apis"), false},
		{"a path by all resources", rule("*", "*", "*"), get("/api"), false},
		{"a resource by all paths", urlRule("*", "*"), object("get", "", "secrets", "a"), false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if got := Permit([]rbacv1.PolicyRule{tc.rule}, tc.request); got != tc.want {
				t.Errorf("Permit = %v, want %v", got, tc.want)
			}
		})
	}
}
