package custom

import (
	"errors"

	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"
)

// refuseWebhooks keeps the server from dialling an address that a tenant chose.
func refuseWebhooks(webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver {
	refusal := errors.New("conversion webhooks are not supported")
	return &webhook.AuthenticationInfoResolverDelegator{
		ClientConfigForFunc:        func(string) (*rest.Config, error) { return nil, refusal },
		ClientConfigForServiceFunc: func(string, string, int) (*rest.Config, error) { return nil, refusal },
	}
}
