package handler

import (
	"context"

	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/controlplane/authz"
	"github.com/warren-gateway/warren/tenancy/controlplane/destination"
)

// decided records the decision on a request to a destination, with the step that made it. resource is nil unless it has been found.
func decided(ctx context.Context, refusal error, resource *apiset.Resource) error {
	return authz.Decided(ctx, refusal, func() string {
		at, asked := destination.From(ctx), destination.Asked(ctx)
		if resource != nil {
			asked = asStored{asked, resource}
		}
		switch explainer, explains := at.(destination.Explainer); {
		case at == nil:
			return "the address leads nowhere"
		case !explains:
			return ""
		case refusal == nil:
			return explainer.Why(asked)
		default:
			return explainer.WhyNot(asked)
		}
	})
}
