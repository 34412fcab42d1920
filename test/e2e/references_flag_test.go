package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/warren-gateway/warren/server"
	"github.com/warren-gateway/warren/test/testserver"
)

func TestAnOperatorCanLetAnyoneFillAFreePath(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, testserver.WithUser("bob"), testserver.WithOptions(func(o *server.Options) { o.ReferencesAcceptAnyCreator = true }))
	org := s.NewTenant(t)
	accessGrant(t, org, "bob", accessEntry, accessMakesChildren)
	org.Create(t, accessBindings, accessBinding(org.Path+":library", "wildwest"))
	newReuseLibrary(t, &testserver.Workspace{Client: org.As("bob"), Path: org.Path}, "")
	org.Await(t, ranchCowboys, http.StatusOK)
}

func TestPinsGoWithTheirObjects(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t)
	org := s.NewTenant(t)
	home, library := org.NewWorkspace(t, "home"), newReuseLibrary(t, org, "")
	reuseReferences(t, home, library)
	typesDefine(t, org.Client, "near", "extend: {with: [{path: root, name: universal}, {path: "+org.ID+", name: other}]}") // these need none
	accessDelete(t, org.Client, testserver.WorkspacesPath+"/home")
	org.Await(t, testserver.WorkspacesPath+"/home", http.StatusNotFound)
	for key := range leftoverKeys(t, s) {
		if strings.Contains(key, "internal.warren.dev") {
			t.Errorf("%s is left", key)
		}
	}
}
