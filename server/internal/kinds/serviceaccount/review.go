package serviceaccount

import (
	"context"
	"errors"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
)

// TokenReviews describes TokenReviews, which tokens answers for every kind of bearer token.
func (i *Issuer) TokenReviews(tokens authenticator.Token, rbac *authz.Authorizer) registry.API {
	return &registry.Action[*authenticationv1.TokenReview]{
		Resource:     authenticationv1.SchemeGroupVersion.WithResource("tokenreviews"),
		Confidential: true,
		Answer: func(ctx context.Context, _ string, review *authenticationv1.TokenReview) (*authenticationv1.TokenReview, error) {
			if review.Spec.Token == "" {
				return nil, apierrors.NewBadRequest("spec.token is empty: give the token to review")
			}
			audiences := review.Spec.Audiences
			if len(audiences) == 0 {
				audiences = i.options.APIAudiences
			}
			ctx = authz.WithSignIn(ctx) // of the token, and not of the reviewer
			answer, ok, err := tokens.AuthenticateToken(authenticator.WithAudiences(ctx, audiences), review.Spec.Token)
			if ok && rbac.CheckHome(answer.User) != nil {
				ok, err = false, errors.New("the workspace of the service account, or of the user's issuer, is suspended or deleted")
			}
			review.Status = authenticationv1.TokenReviewStatus{Authenticated: ok}
			switch {
			case ok:
				review.Status.User, review.Status.Audiences = asKnownIn(tenancy.ClusterFrom(ctx), answer.User), answer.Audiences
			case authz.Undecided(ctx) != nil:
				return nil, authz.Undecided(ctx)
			case err != nil:
				review.Status.Error = err.Error()
			default:
				review.Status.Error = "the token is unknown, or not meant for these audiences"
			}
			return review, nil
		},
	}
}

// asKnownIn describes a user to one workspace. Another workspace's service account
// gets the name and groups that RBAC knows it by there, never those of its local namesake.
func asKnownIn(here logicalcluster.Name, who user.Info) authenticationv1.UserInfo {
	info := authz.Describe(authz.KnownIn(here, who))
	if info.Username != who.GetName() {
		delete(info.Extra, authz.HomeKey)
	}
	if !slices.Contains(info.Groups, user.AllAuthenticated) {
		info.Groups = append(slices.Clip(info.Groups), user.AllAuthenticated)
	}
	return info
}
