package workspaceoidc

import (
	"context"
	"fmt"
	"slices"
	"strings"

	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"

	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
)

const maxIssuers = 16

type configuration = tenancyv1alpha1.WorkspaceAuthenticationConfiguration

// Configurations describes WorkspaceAuthenticationConfigurations.
func (i *Issuers) Configurations() *registry.Kind[*configuration] {
	kind := kcpapi.NewKind[*configuration](tenancyv1alpha1.SchemeGroupVersion, "workspaceauthenticationconfigurations", &tenancyv1alpha1.WorkspaceAuthenticationConfigurationList{})
	kind.Columns = []registry.Column[*configuration]{{Name: "Issuers", Text: func(c *configuration) string {
		var urls []string
		for _, given := range c.Spec.JWT {
			urls = append(urls, given.Issuer.URL)
		}
		return strings.Join(urls, ",")
	}}}
	// kcp lets the prefix of a claim be left out, which Kubernetes does not.
	kind.Default = func(c *configuration) {
		for n := range c.Spec.JWT {
			mappings := &c.Spec.JWT[n].ClaimMappings
			for _, mapping := range []*tenancyv1alpha1.PrefixedClaimOrExpression{&mappings.Username, &mappings.Groups} {
				if mapping.Claim != "" && mapping.Prefix == nil {
					mapping.Prefix = new("")
				}
			}
		}
	}
	kind.Validate = func(_ context.Context, c, _ *configuration) field.ErrorList { return i.validate(c.Spec.JWT) }
	return kind
}

func (i *Issuers) validate(entries []tenancyv1alpha1.JWTAuthenticator) field.ErrorList {
	at := field.NewPath("spec", "jwt")
	errs := validate.Count(at, len(entries), 0, maxIssuers)
	var stock apiserver.AuthenticationConfiguration
	var typeChecks bounds.CEL
	for n, given := range entries {
		stock.JWT = append(stock.JWT, toStock(given))
		expressions := expressionsOf(stock.JWT[n])
		if len(expressions) > maxExpressions || slices.ContainsFunc(expressions, func(text string) bool { return len(text) > maxExpressionBytes }) {
			errs = append(errs, field.Forbidden(at.Index(n), fmt.Sprintf("an issuer may have %d expressions, of %d bytes each", maxExpressions, maxExpressionBytes)))
		} else {
			for _, expression := range expressions {
				if err := typeChecks.Check(expression); err != nil {
					return append(errs, field.Forbidden(at.Index(n), err.Error()))
				}
			}
		}
		for m, extra := range given.ClaimMappings.Extra {
			if strings.Contains(extra.Key, "kcp.io") || strings.Contains(extra.Key, "warren.dev") {
				errs = append(errs, field.Invalid(at.Index(n).Child("claimMappings", "extra").Index(m).Child("key"), extra.Key, "keys that hold kcp.io or warren.dev are the server's"))
			}
		}
	}
	if len(errs) > 0 { // before anything is compiled
		return errs
	}
	errs = validation.ValidateAuthenticationConfiguration(compiler(), &stock, i.Reserved)
	for _, err := range errs {
		err.Field = "spec." + err.Field
	}
	return errs
}
