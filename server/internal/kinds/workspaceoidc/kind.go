package workspaceoidc

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	authenticationcel "k8s.io/apiserver/pkg/authentication/cel"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/apis/validate"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
)

// Expressions run before the caller is known, and so outside every queue. These keep them to a few milliseconds.
const (
	maxIssuers         = 16
	maxExpressions     = 16
	maxExpressionBytes = 1024
	maxExpressionCost  = 5000
)

var compiler = sync.OnceValue(func() authenticationcel.Compiler {
	cheap, err := environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()).Extend(environment.VersionedOptions{
		IntroducedVersion: version.MajorMinor(1, 0), ProgramOptions: []cel.ProgramOption{cel.CostLimit(maxExpressionCost)},
	})
	if err != nil {
		panic(err) // it depends on no input
	}
	return authenticationcel.NewCompiler(cheap)
})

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
	for n, given := range entries {
		stock.JWT = append(stock.JWT, toStock(given))
		expressions := expressionsOf(stock.JWT[n])
		if len(expressions) > maxExpressions || slices.ContainsFunc(expressions, func(text string) bool { return len(text) > maxExpressionBytes }) {
			errs = append(errs, field.Forbidden(at.Index(n), fmt.Sprintf("an issuer may have %d expressions, of %d bytes each", maxExpressions, maxExpressionBytes)))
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

func expressionsOf(entry apiserver.JWTAuthenticator) []string {
	mappings := entry.ClaimMappings
	all := []string{mappings.Username.Expression, mappings.Groups.Expression, mappings.UID.Expression}
	for _, extra := range mappings.Extra {
		all = append(all, extra.ValueExpression)
	}
	for _, rule := range entry.ClaimValidationRules {
		all = append(all, rule.Expression)
	}
	for _, rule := range entry.UserValidationRules {
		all = append(all, rule.Expression)
	}
	return slices.DeleteFunc(all, func(text string) bool { return text == "" })
}
