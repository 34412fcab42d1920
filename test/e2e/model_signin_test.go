package e2e

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/warren-gateway/warren/test/testserver"
)

// The steps by which callers come in other ways: through the parent's issuer, under any user's name, or by the operator's webhooks.

const (
	// modelIssued goes before a name that the issuer claims.
	modelIssued = "issued-"
	// modelGuest is known to the token webhook, and allowed everything by the authorization webhook.
	modelGuest = "guest"
)

func (r *modelRun) tokenOf(user string) string {
	if claimed, issued := strings.CutPrefix(user, modelIssued); issued {
		return r.issuer.token(claimed)
	} else if user == modelGuest {
		return user + "@"
	}
	return testserver.Token(user)
}

// byIssuer finds that a claimed name counts in a workspace that trusts the issuer, and nowhere else.
func (r *modelRun) byIssuer() {
	name, s := r.existing(false)
	user, kind := r.visitor(s), modelPick(r, modelKinds...)
	r.object(modelIssued+user, r.url(name), s, kind, func(method string) int {
		if s == nil || !s.trusts {
			return http.StatusUnauthorized
		}
		return s.refusal(user, method, kind)
	})
	url, _, kind, _ := r.view()
	r.send(modelIssued+modelProvider, http.MethodGet, url+r.path(name)+kind.prefix+"/"+kind.resource, nil, http.StatusUnauthorized)
}

// bindByIssuer finds that the owner's namesake has none of the owner's rights to bind.
func (r *modelRun) bindByIssuer() {
	name, s := r.usable(false)
	if from, exporter := r.existing(true); s != nil && s.trusts && s != exporter {
		r.send(modelIssued+s.owner, http.MethodPost, r.url(name)+accessBindings, accessBinding(r.path(from), "wildwest"), http.StatusForbidden)
	}
}

// byWebhooks finds that the guest can do what an owner can, and no more.
func (r *modelRun) byWebhooks() {
	name, s := r.existing(false)
	kind := modelPick(r, modelKinds...)
	r.object(modelGuest, r.url(name), s, kind, func(method string) int {
		if s == nil {
			return http.StatusForbidden
		}
		return s.refusal(s.owner, method, kind)
	})
	from, exporter := r.existing(true)
	kind = modelPick(r, modelMaps, modelSecrets, modelCowboys)
	r.object(modelGuest, "/services/apiexport/"+r.path(from)+"/wildwest/clusters/"+r.path(name), s, kind, func(string) int {
		if s.shows(exporter, kind) && !s.suspended && !exporter.suspended {
			return 0
		}
		return http.StatusForbidden
	})
}

// review finds that the explanation of a request agrees with what becomes of it.
func (r *modelRun) review() {
	name, s := r.existing(false)
	if s == nil {
		return
	}
	user, kind := r.visitor(s), modelPick(r, modelMaps, modelSecrets)
	reason := explainReview(r.T, r.org.At(r.url(name)), user, kind.resource)
	r.steps = append(r.steps, fmt.Sprintf("the admin asks whether %s may list %s in %s: %s", user, kind.resource, name, reason))
	if allowed := s.refusal(user, http.MethodGet, kind) == 0; allowed != strings.HasPrefix(reason, "RBAC: allowed by") {
		r.Fatalf("predicted allowed = %t", allowed)
	}
}
