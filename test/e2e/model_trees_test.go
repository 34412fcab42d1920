package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// The steps by which the parent manages its children. Its server keeps what is deleted, and inherits access.

// suspend closes a workspace, or opens it again, which is the likelier.
func (r *modelRun) suspend() {
	name := modelPick(r, modelNames...)
	s, reason := r.spaces[name], "null"
	if s == nil || !s.suspended && !r.oneIn(4) {
		return
	}
	if s.suspended = !s.suspended; s.suspended {
		reason = `"unpaid"`
	}
	r.steps = append(r.steps, "the admin sets the suspension of "+name+" to "+reason)
	kcpAnnotate(r.T, r.org.Client, treeChild(name), treeSuspended, reason).Expect(r, http.StatusOK)
}

// move renames a workspace, for which everyone has the rights in the parent.
func (r *modelRun) move() {
	from, s := r.existing(r.oneIn(2))
	to, user, want := modelPick(r, modelNames...), r.visitor(s), http.StatusCreated
	switch {
	case s == nil:
		want = http.StatusNotFound
	case user != s.owner || s.suspended:
		want = http.StatusForbidden
	case r.spaces[to] != nil:
		want = http.StatusConflict
	default:
		r.spaces[to] = s
		delete(r.spaces, from)
	}
	r.send(user, http.MethodPost, "/clusters/"+r.org.Path+treeMoves, fmt.Sprintf(`{"spec":{"workspaceName":%q,"to":%q}}`, from, r.path(to)), want)
}

// recover brings back a deleted workspace, or purges it.
func (r *modelRun) recover() {
	if len(r.kept) == 0 {
		return
	}
	kept := modelPick(r, r.kept...)
	r.steps = append(r.steps, "the admin undeletes or purges "+kept.id)
	switch {
	case r.oneIn(3):
		accessDelete(r.T, r.org.Client, treeDeleted+"/"+kept.id)
		r.org.Await(r, treeDeleted+"/"+kept.id, http.StatusNotFound)
	case r.spaces[kept.name] != nil:
		treeUndelete(r.T, r.org, kept.id).Expect(r, http.StatusConflict)
		return
	default:
		treeUndelete(r.T, r.org, kept.id).Expect(r, http.StatusCreated)
		r.spaces[kept.name] = kept.modelSpace
	}
	r.kept = slices.DeleteFunc(r.kept, func(other modelKept) bool { return other == kept })
}

// inherit gives or takes the auditor's grant, which the parent passes down.
func (r *modelRun) inherit() {
	r.audited = !r.audited
	r.steps = append(r.steps, fmt.Sprint("the admin sets the auditor's mark to ", r.audited))
	kcpAnnotate(r.T, r.org.Client, r.auditGrant, treeInherit, fmt.Sprintf(`"%t"`, r.audited)).Expect(r, http.StatusOK)
}

// find asks where a user may go, and has the auditor try one place.
func (r *modelRun) find() {
	user, want := modelPick(r, append([]string{modelAuditor}, modelUsers...)...), []string{r.org.Path}
	for name, s := range r.spaces {
		if !s.suspended && (user == s.owner || s.roles[user] != "" || user == modelAuditor && r.audited) {
			want = append(want, r.path(name))
		}
	}
	found := strings.Fields(treeField(r.T, r.send(user, http.MethodGet, "/clusters/root"+treeAccessible, nil, http.StatusOK), "spec", "path"))
	if got := modelJoin(slices.DeleteFunc(found, func(path string) bool { return !strings.HasPrefix(path, r.org.Path) })); got != modelJoin(want) {
		r.Fatalf("%s finds %q, predicted %q", user, got, modelJoin(want))
	}
	name, s := r.existing(false)
	code := http.StatusForbidden
	if s != nil && !s.suspended && r.audited {
		code = http.StatusOK
	}
	r.send(modelAuditor, http.MethodGet, r.url(name)+accessMaps, nil, code)
}

// limit puts the workspaces under a quota that is full, and lifts it again.
func (r *modelRun) limit() {
	name, s := r.usable(false)
	if s == nil {
		return
	}
	r.org.Create(r, treeQuotas, treeQuota("full", fmt.Sprintf("workspaceNames: [%s], hard: {objects: %d}", name, treeUsed(r.T, r.org, name, "objects"))))
	for other, space := range r.spaces {
		want := http.StatusCreated
		if other == name || space.suspended {
			want = http.StatusForbidden
		}
		r.send(space.owner, http.MethodPost, r.url(other)+accessMaps+"?dryRun=All", accessMap("probe"), want)
	}
	accessDelete(r.T, r.org.Client, treeQuotas+"/full")
}
